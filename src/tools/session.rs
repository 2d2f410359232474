//! From kubectl's flags and drover's config to a cluster, its API, and a way to ask its clouds.

use std::mem::ManuallyDrop;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::error::ToolError;
use crate::api::{Policy, Target};
use crate::config::{Api, Config, ConfigFile};
use crate::fleet::selector::Selector;
use crate::k8s::{self, KubeApi, Lane, ListParams};
use crate::manager::{Choice, ReadOnlySession, StartError, choose};
use crate::model::{
    Answer, CloudError, Controllers, ErrorClass, Kubeconfig, Object, Request, Resource, Scope, Text,
};
use crate::node::Node;

#[derive(clap::Args)]
pub struct ClusterFlags {
    /// The controller's config, for its API, namespace, cloud endpoints and rate limits
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Needed only if the cluster has the CRDs of more than one
    #[arg(long, value_enum)]
    api: Option<Api>,
    /// The namespace of the Machines
    #[arg(short, long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    namespace: Option<String>,
    /// Look in every namespace
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    all_namespaces: bool,
    /// Only Machines with these labels, such as pool=gpu,zone!=a
    #[arg(short = 'l', long)]
    selector: Option<Selector>,
    /// In place of KUBECONFIG
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// Act as this user, such as system:serviceaccount:NAMESPACE:NAME
    #[arg(long = "as", value_name = "USER")]
    user: Option<String>,
    /// The cluster that has the Nodes, for Gardener and Cluster API
    #[arg(long, value_name = "FILE")]
    target_kubeconfig: Option<PathBuf>,
}

/// Which namespaces are meant if no flag and no config names one.
#[derive(Clone, Copy)]
pub enum Namespaces {
    /// The context's.
    AsKubectl,
    /// All of them, where the API allows that.
    AsController,
}

pub struct Session {
    pub clients: ReadOnlySession,
    pub kube: kube::Client,
    pub choice: Choice,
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
    /// `timeout` is for each answer of a cloud.
    pub fn run<T>(
        flags: &ClusterFlags,
        usual: Namespaces,
        timeout: Duration,
        work: impl AsyncFnOnce(&Self) -> Result<T, ToolError>,
    ) -> Result<T, ToolError> {
        let mut io = tokio::runtime::Builder::new_multi_thread();
        // Dropping it would wait for a stuck name look-up, which must not hold the exit.
        let io = ManuallyDrop::new(io.worker_threads(1).enable_all().build()?);
        let read = |path| ConfigFile::read(path)?.parse();
        let config = flags.config.as_deref().map(read).transpose()?;
        let mut config = config.unwrap_or_default();
        config.api = flags.api.or(config.api);
        // One sweep serves the whole command, however long it takes.
        config.policy.timeouts.refresh_period = Duration::from_hours(24);
        let (file, context) = (flags.kubeconfig.clone(), flags.context.clone());
        let kubeconfig = match (file, context, flags.user.clone()) {
            (None, None, None) => config.policy.gardener.control.clone(),
            (file, context, user) => Kubeconfig::Chosen {
                file,
                context,
                user,
            },
        };
        let connect = |to| io.block_on(k8s::client(to)).map_err(StartError::from);
        let (kube, _) = connect(&kubeconfig)?;
        let (mut as_kubectl, of_context) = (config.clone(), kube.default_namespace());
        as_kubectl.namespace.get_or_insert(of_context.into());
        let choice = io.block_on(choose(&kubeconfig, &as_kubectl))?;
        let namespace = match (&flags.namespace, usual) {
            (Some(name), _) => Some(name.into()),
            _ if flags.all_namespaces => None,
            (_, Namespaces::AsController) if choice.api() != Api::Gardener => {
                config.namespace.clone()
            }
            _ => as_kubectl.namespace,
        };
        let mut policy = config.policy.clone();
        policy.controllers = Controllers::default();
        if let Some(file) = flags.target_kubeconfig.clone() {
            policy.gardener.target = Target::Apart(Kubeconfig::File(file));
        }
        let (target, sees_nodes) = match (&policy.gardener.target, choice.api()) {
            (Target::Apart(login), _) => (Some(connect(login)?.0), true),
            (Target::Control, Api::Openshift) => (None, true),
            // Without a config, Gardener's Nodes are far likelier to be in a shoot than here.
            (Target::Control, Api::Gardener) => (None, flags.config.is_some()),
            (Target::Control, Api::ClusterApi) | (Target::None, _) => (None, false),
        };
        let (settings, control) = (config.clone(), kube.clone());
        let work = async |clients| {
            let session = Self {
                clients,
                kube,
                choice,
                config,
                policy,
                namespace,
                selector: flags.selector.clone().unwrap_or_default(),
                sees_nodes,
                timeout,
            };
            work(&session).await
        };
        ReadOnlySession::run(settings, control, target, io.handle().clone(), work)?
    }

    /// A seed has many clusters, each with Nodes and a controller of its own.
    pub fn require_one_cluster(&self) -> Result<(), ToolError> {
        match (self.choice.api(), &self.namespace) {
            (Api::Gardener, None) => Err(ToolError::NoNamespace),
            _ => Ok(()),
        }
    }

    pub async fn ask(&self, scope: &Scope, request: Request) -> Answer {
        let answer = tokio::time::timeout(self.timeout, self.clients.ask(scope, request)).await;
        answer.unwrap_or_else(|_| {
            let waited = humantime::format_duration(self.timeout);
            let message = format!("the cloud gave no answer in {waited}; raise --timeout");
            Err(CloudError::new(ErrorClass::Busy, "TimedOut", message))
        })
    }

    /// A kind in one namespace or all, of the cluster that has the Nodes or else the Machines.
    pub fn api(&self, resource: Resource, in_target: bool, namespace: Option<&Text>) -> KubeApi {
        let cluster = self.clients.cluster(in_target);
        cluster.api(Lane::State, resource, namespace.map_or("", Text::as_str))
    }

    pub async fn nodes(&self, name: Option<&str>) -> Result<Vec<Arc<Node>>, ToolError> {
        let api = self.api(Node::RESOURCE, true, None);
        let nodes = api.list(named(name), |json| Node::parse(json).map(Arc::new));
        nodes.await.map_err(|error| ToolError::List("Nodes", error))
    }

    /// For a message.
    pub fn place(&self) -> String {
        let name = self.namespace.as_ref();
        name.map_or("any namespace".into(), |name| format!("namespace {name}"))
    }
}

/// Selects the objects of one name, or all.
pub fn named(name: Option<&str>) -> ListParams {
    name.map_or_else(ListParams::default, |name| having("metadata.name", name))
}

pub fn having(field: &str, value: &str) -> ListParams {
    let value = value.replace('\\', r"\\").replace(',', r"\,");
    ListParams::default().fields(&format!("{field}={}", value.replace('=', r"\=")))
}
