//! Where a scope's credentials are: a `clouds.yaml`, the Secret of a Gardener class, or `OS_*`.

use super::clouds_yaml;
use super::login::{Key, Login, Settings, Source};
use crate::cloud::errors::refused;
use crate::cloud::fields::Fields;
use crate::cloud::{DriverContext, Tls};
use crate::model::{CloudResult, Scope, Secret};

const CLOUDS_YAML: &str = "clouds.yaml";
const CA: Key = ("cacert", "caCert");
const CERTIFICATE: Key = ("cert", "clientCert");
const KEY: Key = ("key", "clientKey");

/// Also makes `context` trust what the credentials or the cluster say.
pub fn read(scope: &Scope, context: &mut DriverContext) -> CloudResult<Login> {
    let cloud_name = &scope.place.project;
    let (read, source) = match &scope.credentials {
        Some(secret) => (
            of_secret(secret, cloud_name),
            format!("secret {}", secret.key),
        ),
        None => {
            let source = "no credentials Secret is named, and drover's environment";
            (of_environment(context, cloud_name), source.into())
        }
    };
    let (mut login, mut tls) = read.map_err(|error| error.prefixed(&source))?;
    if !scope.place.location.is_empty() {
        login.region = scope.place.location.clone();
    }
    let of_cluster = scope.route.iter().map(|it| &it.ca_bundle);
    let mut of_cluster = of_cluster.filter(|it| !it.is_empty());
    tls.ca_bundle = (tls.ca_bundle).or(of_cluster.next().map(|it| it.as_bytes().into()));
    if tls.ca_bundle.is_some() || tls.identity.is_some() || tls.insecure {
        let problem = "or the cluster has a CA bundle, client certificate or key that cannot be \
            read; save each as PEM, and the key without a passphrase";
        let http = context.http.with_tls(tls);
        context.http = http.ok_or_else(|| refused(problem).prefixed(&source))?;
    }
    Ok(login)
}

/// What is wrong with the Secret of a Gardener class.
pub fn class_secret_problem(secret: &Secret) -> Option<String> {
    let settings = Settings(Fields::of_secret(secret), Source::ClassSecret);
    whole(&settings, false).err().map(|error| error.message)
}

fn of_secret(secret: &Secret, cloud_name: &str) -> CloudResult<(Login, Tls)> {
    let fields = Fields::of_secret(secret);
    let Some(text) = fields.get(CLOUDS_YAML) else {
        return match fields.get("authURL") {
            Some(_) => whole(&Settings(fields, Source::ClassSecret), false),
            None => Err(refused(format!(
                "has no key {CLOUDS_YAML}; put that file there"
            ))),
        };
    };
    let read = of_file(text, cloud_name, false);
    let (login, mut tls) = read.map_err(|error| error.prefixed(&format!("key {CLOUDS_YAML}")))?;
    tls.ca_bundle = fields.get(CA.0).map(Vec::from).or(tls.ca_bundle);
    Ok((login, tls))
}

fn of_file(text: &str, cloud_name: &str, reads_files: bool) -> CloudResult<(Login, Tls)> {
    let pairs = clouds_yaml::settings(text, cloud_name)?;
    let fields = Fields::new(pairs.iter().map(|(key, value)| (&**key, &**value)));
    whole(&Settings(fields, Source::CloudsYaml), reads_files)
}

fn of_environment(context: &DriverContext, cloud_name: &str) -> CloudResult<(Login, Tls)> {
    let variables = context.environment.iter();
    let own = variables.filter_map(|(name, value)| Some((name.strip_prefix("OS_")?, &**value)));
    let fields = Fields::new(own);
    let Some(path) = fields.get("CLIENT_CONFIG_FILE") else {
        return whole(&Settings(fields, Source::Environment), true);
    };
    let cloud_name = Some(cloud_name).filter(|it| !it.is_empty());
    let cloud_name = cloud_name.or(fields.get("CLOUD")).unwrap_or_default();
    let text = std::fs::read_to_string(path);
    let text = text.map_err(|error| refused(format!("cannot be read: {error}")));
    let read = text.and_then(|text| of_file(&text, cloud_name, true));
    read.map_err(|error| error.prefixed("has an OS_CLIENT_CONFIG_FILE that"))
}

/// A path in a Secret is never opened: it is from another machine, and anyone may have written it.
fn whole(settings: &Settings<'_>, reads_files: bool) -> CloudResult<(Login, Tls)> {
    let pem = |key: Key| match settings.get(key) {
        Some(text) if text.contains("-----BEGIN") => Ok(Some(Vec::from(text))),
        Some(path) if reads_files => std::fs::read(path).map(Some).map_err(|error| {
            refused(format!(
                "names a file in {} that cannot be read: {error}",
                settings.name(key)
            ))
        }),
        // OpenShift writes where its own pods have the bundle.
        Some(_) if key == CA && settings.1 == Source::CloudsYaml => Ok(None),
        Some(_) => Err(refused(format!(
            "must have the PEM itself in {}",
            settings.name(key)
        ))),
        None => Ok(None),
    };
    let login = settings.login()?;
    let identity = match (pem(CERTIFICATE)?, pem(KEY)?) {
        (None, None) => None,
        (Some(certificate), Some(key)) => Some([certificate, key].join(&b'\n')),
        _ => {
            let [certificate, key] = [CERTIFICATE, KEY].map(|it| settings.name(it));
            return Err(refused(format!(
                "must have both {certificate} and {key}, or neither"
            )));
        }
    };
    let tls = Tls {
        ca_bundle: pem(CA)?,
        identity,
        insecure: settings.flag(("insecure", "insecure"))? == Some(true)
            || settings.flag(("verify", ""))? == Some(false),
    };
    Ok((login, tls))
}
