//! An install that has not been applied: the settings, the account and the roles in its manifests.

use std::io::Read;
use std::path::Path;

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::error::ToolError;
use crate::api::inspect::text;
use crate::manager::SettingsSecret;
use crate::model::ObjectKey;

const MAX_MIB: u64 = 4;

pub struct Install {
    objects: Vec<Value>,
    /// The ServiceAccount that drover will run as.
    pub account: ObjectKey,
}

#[derive(Debug, thiserror::Error)]
pub enum ManifestError {
    #[error("cannot be read: {0}")]
    Io(#[from] std::io::Error),
    #[error(
        "is a folder; render it first: kubectl kustomize FOLDER | drover preflight --manifests -"
    )]
    Folder,
    #[error("is larger than {MAX_MIB} MiB, the limit for an install's manifests")]
    TooLarge,
    #[error("is not valid YAML or JSON: {0:.200}")]
    Syntax(String),
    #[error(
        "has no ServiceAccount; give all that kubectl kustomize or helm template prints, or name an account that exists with --as"
    )]
    NoAccount,
    #[error("ServiceAccount {0} has no metadata.namespace; set it")]
    NoNamespace(ObjectKey),
    #[error(
        "has {0} ServiceAccounts, and no Deployment that mounts drover's settings; leave out the others"
    )]
    Ambiguous(usize),
}

impl Install {
    /// `-` is the standard input.
    pub fn read(path: &Path) -> Result<Self, ToolError> {
        let install = contents(path).and_then(|text| Self::parse(&text));
        install.map_err(|error| ToolError::Manifests(path.display().to_string(), error.to_string()))
    }

    pub fn parse(source: &str) -> Result<Self, ManifestError> {
        // The lines around an error may be a Secret's.
        let options = serde_saphyr::options! { with_snippet: false };
        let documents = serde_saphyr::from_multiple_with_options::<Value>(source, options);
        let documents = documents.map_err(|error| ManifestError::Syntax(error.to_string()))?;
        let unpack = |mut document: Value| match document.get_mut("items").map(Value::take) {
            Some(Value::Array(items)) => items,
            _ => vec![document],
        };
        let mut install = Self {
            objects: documents.into_iter().flat_map(unpack).collect(),
            account: ObjectKey::default(),
        };
        let accounts = Vec::from_iter(install.of_kind("ServiceAccount").map(key));
        install.account = match (install.account_of_deployment(), accounts.as_slice()) {
            (Some(account), _) => account,
            (None, [only]) => only.clone(),
            (None, []) => return Err(ManifestError::NoAccount),
            (None, many) => return Err(ManifestError::Ambiguous(many.len())),
        };
        match install.account.namespace.is_empty() {
            true => Err(ManifestError::NoNamespace(install.account)),
            false => Ok(install),
        }
    }

    /// The ConfigMap that has `drover.toml`, and that file.
    pub fn settings(&self) -> Option<(ObjectKey, &str)> {
        self.of_kind("ConfigMap").find_map(|map| {
            let file = map.get("data")?.get(SettingsSecret::KEY)?;
            Some((key(map), file.as_str()?))
        })
    }

    /// One that the API server would not take is left out.
    pub fn all<T: DeserializeOwned>(&self, kind: &str) -> Vec<T> {
        self.of_kind(kind)
            .filter_map(|it| T::deserialize(it).ok())
            .collect()
    }

    fn of_kind<'a, 'k>(&'a self, kind: &'k str) -> impl Iterator<Item = &'a Value> + use<'a, 'k> {
        self.objects
            .iter()
            .filter(move |it| text(it, "/kind") == kind)
    }

    fn account_of_deployment(&self) -> Option<ObjectKey> {
        let (settings, _) = self.settings()?;
        self.of_kind("Deployment").find_map(|deployment| {
            let pod = deployment.pointer("/spec/template/spec")?;
            let mut volumes = pod.get("volumes")?.as_array()?.iter();
            volumes.find(|it| text(it, "/configMap/name") == settings.name)?;
            let name = pod.get("serviceAccountName").and_then(Value::as_str);
            Some(ObjectKey::new(
                key(deployment).namespace,
                name.unwrap_or("default"),
            ))
        })
    }
}

fn contents(path: &Path) -> Result<String, ManifestError> {
    let source: Box<dyn Read> = match path {
        _ if path == "-" => Box::new(std::io::stdin()),
        _ if path.is_dir() => return Err(ManifestError::Folder),
        _ => Box::new(std::fs::File::open(path)?),
    };
    let mut bytes = Vec::new();
    match source.take((MAX_MIB << 20) + 1).read_to_end(&mut bytes)? as u64 > MAX_MIB << 20 {
        true => Err(ManifestError::TooLarge),
        false => {
            crate::config::decode(&bytes).ok_or(ManifestError::Syntax("it is not text".into()))
        }
    }
}

fn key(object: &Value) -> ObjectKey {
    ObjectKey::new(
        text(object, "/metadata/namespace"),
        text(object, "/metadata/name"),
    )
}
