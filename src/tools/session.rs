//! From kubectl's flags and drover's config to a cluster, its API, and a way to ask its clouds.

use std::path::PathBuf;
use std::time::Duration;

use serde_json::Value;

use super::family::{Family, Machine};
use crate::api::{Policy, Target};
use crate::config::{Api, Config};
use crate::fleet::selector::Selector;
use crate::k8s::{self, KubeError, Lane, path};
use crate::manager::{ReadOnlySession, StartError, choose};
use crate::model::{
    Answer, CloudError, Controllers, ErrorClass, Kubeconfig, ObjectKey, Request, Resource, Scope,
    Text,
};

pub struct Options {
    pub config: Config,
    /// Whether that came from a file.
    pub is_configured: bool,
    /// Outranks the config's.
    pub login: Option<Kubeconfig>,
    pub target: Option<PathBuf>,
    pub namespaces: Namespaces,
    pub selector: Selector,
    /// For each answer of a cloud.
    pub timeout: Duration,
}

pub enum Namespaces {
    One(Text),
    All,
    /// The config's, or else the context's.
    AsKubectl,
    /// The config's, or else all of them where the API allows that.
    AsController,
}

#[derive(Debug, thiserror::Error)]
pub enum ToolError {
    #[error(transparent)]
    Start(#[from] StartError),
    #[error("{0}")]
    Usage(String),
    #[error("{0}")]
    Failed(String),
}

impl ToolError {
    pub fn is_usage(&self) -> bool {
        matches!(self, Self::Usage(_)) || matches!(self, Self::Start(error) if error.is_usage())
    }
}

pub struct Session {
    pub visit: ReadOnlySession,
    pub client: kube::Client,
    pub family: Family,
    pub config: Config,
    /// The config's, with every job on: a job that is off is still looked at.
    pub policy: Policy,
    /// Every namespace if unset.
    pub namespace: Option<Text>,
    pub selector: Selector,
    /// Whether the cluster that has the Machines' Nodes is at hand.
    pub sees_nodes: bool,
    timeout: Duration,
}

impl Session {
    pub fn run<T>(
        options: Options,
        work: impl AsyncFnOnce(&Self) -> Result<T, ToolError>,
    ) -> Result<T, ToolError> {
        let mut io = tokio::runtime::Builder::new_multi_thread();
        let io = io.worker_threads(1).enable_all().build();
        let io = io.map_err(|error| ToolError::Failed(error.to_string()))?;
        let outcome = Self::run_on(&io, options, work);
        // A stuck name look-up must not hold the exit.
        io.shutdown_background();
        outcome?
    }

    fn run_on<T>(
        io: &tokio::runtime::Runtime,
        options: Options,
        work: impl AsyncFnOnce(&Self) -> T,
    ) -> Result<T, StartError> {
        let Options {
            mut config,
            selector,
            timeout,
            ..
        } = options;
        // One sweep serves the whole command, however long it takes.
        config.policy.timeouts.refresh_period = Duration::from_hours(24);
        let login = options
            .login
            .unwrap_or(config.policy.gardener.control.clone());
        let (client, _) = io.block_on(k8s::client(&login))?;
        let usual = config
            .namespace
            .clone()
            .unwrap_or(client.default_namespace().into());
        let in_usual = Config {
            namespace: Some(usual.clone()),
            ..config.clone()
        };
        let family = Family::of(&io.block_on(choose(&login, &in_usual))?);
        let namespace = match options.namespaces {
            Namespaces::One(name) => Some(name),
            Namespaces::All => None,
            Namespaces::AsController if family.api != Api::Gardener => config.namespace.clone(),
            Namespaces::AsKubectl | Namespaces::AsController => Some(usual),
        };
        let mut policy = Policy {
            controllers: Controllers::default(),
            ..config.policy.clone()
        };
        if let Some(file) = options.target {
            policy.gardener.target = Target::Apart(Kubeconfig::File(file));
        }
        let (target, sees_nodes) = match &policy.gardener.target {
            Target::Apart(login) => (Some(io.block_on(k8s::client(login))?.0), true),
            // Without a config, Gardener's Nodes are far likelier to be in a shoot than here.
            Target::Control => match family.api {
                Api::Openshift => (None, true),
                Api::Gardener => (None, options.is_configured),
                Api::ClusterApi => (None, false),
            },
            Target::None => (None, false),
        };
        ReadOnlySession::run(
            config.clone(),
            client.clone(),
            target,
            io.handle().clone(),
            async |visit| {
                work(&Self {
                    visit,
                    client,
                    family,
                    config,
                    policy,
                    namespace,
                    selector,
                    sees_nodes,
                    timeout,
                })
                .await
            },
        )
    }

    /// A seed has many clusters, each with Nodes and a controller of its own.
    pub fn require_one_cluster(&self) -> Result<(), ToolError> {
        let problem = "Gardener keeps each cluster's Machines in one namespace; name it with -n";
        match (self.family.api, &self.namespace) {
            (Api::Gardener, None) => Err(ToolError::Usage(problem.into())),
            _ => Ok(()),
        }
    }

    /// Whether `-n` and `-l` take this Machine in.
    pub fn is_about(&self, machine: &Machine) -> bool {
        let namespace = &machine.meta.key.namespace;
        self.namespace.as_ref().is_none_or(|own| own == namespace)
            && self.selector.matches(machine.reconciler.labels())
    }

    pub async fn ask(&self, scope: &Scope, request: Request) -> Answer {
        let answer = tokio::time::timeout(self.timeout, self.visit.ask(scope, request)).await;
        answer.unwrap_or_else(|_| {
            let waited = humantime::format_duration(self.timeout);
            let message = format!("the cloud gave no answer in {waited}; raise --timeout");
            Err(CloudError::new(ErrorClass::Busy, "TimedOut", message))
        })
    }

    /// What `project` makes of each object of a kind: in one namespace or all, and all of them or
    /// those with this value in this field.
    pub async fn list<T>(
        &self,
        (resource, of_nodes): (Resource, bool),
        namespace: Option<&Text>,
        only: Option<(&str, &str)>,
        project: impl Fn(&str) -> serde_json::Result<T>,
    ) -> Result<Vec<T>, KubeError> {
        let url = path(
            resource,
            &ObjectKey::new(namespace.cloned().unwrap_or_default(), ""),
            None,
        );
        let fields = only.map(|(field, value)| {
            let value = value
                .replace('\\', r"\\")
                .replace(',', r"\,")
                .replace('=', r"\=");
            format!("{field}={value}")
        });
        let selector = ("fieldSelector", fields.as_deref().unwrap_or_default());
        self.visit
            .cluster(of_nodes)
            .list_selected(Lane::State, &url, selector, project)
            .await
    }

    /// The templates of the namespace, and a line for each kind that cannot be listed.
    pub async fn templates(&self) -> (Vec<Value>, Vec<String>) {
        let (mut all, mut unread) = (Vec::new(), Vec::new());
        for &resource in &self.family.templates {
            let parse = |json: &str| serde_json::from_str::<Value>(json);
            match self
                .list((resource, false), self.namespace.as_ref(), None, parse)
                .await
            {
                Ok(found) => all.extend(found),
                Err(KubeError::NotFound(_)) => {}
                Err(error) => unread.push(format!("cannot list {}: {error}", resource.plural)),
            }
        }
        (all, unread)
    }

    /// For a message.
    pub fn whereabouts(&self) -> String {
        let named = self
            .namespace
            .as_ref()
            .map(|name| format!("namespace {name}"));
        named.unwrap_or("any namespace".into())
    }
}
