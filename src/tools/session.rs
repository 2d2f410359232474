//! From kubectl's flags and drover's config to a cluster, its API, and a way to ask its clouds.

use std::mem::ManuallyDrop;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use serde_json::{Value, json};

use super::error::ToolError;
use super::install::Install;
use super::report::shell_word;
use super::settings::{self, Source};
use crate::api::{Policy, Target};
use crate::config::{Api, Config, ConfigFile};
use crate::fleet::selector::Selector;
use crate::k8s::{self, KubeApi, KubeError, Lane, named};
use crate::manager::{Choice, ReadOnlySession, StartError, choose};
use crate::model::{
    Answer, CloudError, Controllers, ErrorClass, Kubeconfig, Object, ObjectKey, Request, Resource,
    Scope, Text,
};
use crate::node::Node;

#[derive(Clone, clap::Args)]
pub struct ClusterFlags {
    /// The controller's config, for its API, namespace, cloud endpoints and rate limits; by default its settings in the cluster
    #[arg(long, value_name = "FILE", env = "DROVER_CONFIG")]
    config: Option<PathBuf>,
    /// Needed only if the cluster has the CRDs of more than one
    #[arg(long, value_enum)]
    pub api: Option<Api>,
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
    pub user: Option<String>,
    /// The cluster that has the Nodes, for Gardener and Cluster API
    #[arg(long, value_name = "FILE")]
    target_kubeconfig: Option<PathBuf>,
    /// Act as this user in that cluster
    #[arg(
        long = "target-as",
        value_name = "USER",
        requires = "target_kubeconfig"
    )]
    pub target_user: Option<String>,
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
    pub flags: ClusterFlags,
    pub kube: kube::Client,
    /// As `kube`, but never with `--as`.
    pub caller: kube::Client,
    target: Option<kube::Client>,
    pub settings: Source,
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
    /// `timeout` is for each answer of a cloud. The settings are `--config`, or else those of
    /// the `install`, or else the cluster's.
    pub fn run<T>(
        flags: &ClusterFlags,
        install: Option<&Install>,
        usual: Namespaces,
        timeout: Duration,
        work: impl AsyncFnOnce(&Self) -> Result<T, ToolError>,
    ) -> Result<T, ToolError> {
        let mut io = tokio::runtime::Builder::new_multi_thread();
        // Dropping it would wait for a stuck name look-up, which must not hold the exit.
        let io = ManuallyDrop::new(io.worker_threads(1).enable_all().build()?);
        let (source, mut config) = match (install.and_then(Install::settings), &flags.config) {
            (Some((key, text)), None) => (
                Some(Source::ConfigMap(key.clone())),
                settings::of_config_map(&key, text)?,
            ),
            (_, Some(path)) => (
                Some(Source::File(path.clone())),
                ConfigFile::read(path)?.parse()?,
            ),
            (None, None) => (None, Config::default()),
        };
        config.api = flags.api.or(config.api);
        let login = |user| match (flags.kubeconfig.clone(), flags.context.clone(), user) {
            (None, None, None) => config.policy.gardener.control.clone(),
            (file, context, user) => Kubeconfig::Chosen {
                file,
                context,
                user,
            },
        };
        let (kubeconfig, own) = (login(flags.user.clone()), login(None));
        let connect = |to: &Kubeconfig| io.block_on(k8s::client(to)).map_err(StartError::from);
        let (kube, _) = connect(&kubeconfig)?;
        let caller = if kubeconfig == own {
            kube.clone()
        } else {
            connect(&own)?.0
        };
        let (mut as_kubectl, of_context) = (config.clone(), Text::new(kube.default_namespace()));
        as_kubectl.namespace.get_or_insert(of_context.clone());
        let choice = io.block_on(choose(&k8s::Sockets, &kubeconfig, &as_kubectl))?;
        let (api, asked) = (choice.api(), flags.namespace.as_ref().map(Text::new));
        let (source, mut config) = match source {
            Some(source) => (source, config),
            None if api == Api::Gardener && flags.all_namespaces => {
                (Source::Unknown("each namespace has its own".into()), config)
            }
            None => {
                // The Leases are beside the pod, and so are the Machines but on Cluster API.
                let account = flags.user.as_deref().and_then(service_account);
                let of_pod = account.as_ref().map(|it| it.namespace.clone());
                config.leader_election.namespace = of_pod
                    .clone()
                    .filter(|_| asked.is_none() || api == Api::ClusterApi);
                config.namespace = match api {
                    Api::Openshift => asked.clone().or(of_pod),
                    Api::Gardener => asked.clone().or(of_pod).or(Some(of_context.clone())),
                    Api::ClusterApi => None,
                };
                let name = account.as_ref().map(|it| it.name.as_str());
                io.block_on(settings::find(&caller, api, config, name))?
            }
        };
        // One sweep serves the whole command, however long it takes.
        config.policy.timeouts.refresh_period = Duration::from_hours(24);
        let namespace = match (asked, usual) {
            (Some(name), _) => Some(name),
            _ if flags.all_namespaces => None,
            (_, Namespaces::AsController) if api != Api::Gardener => config.namespace.clone(),
            _ => config.namespace.clone().or(Some(of_context)),
        };
        let mut policy = config.policy.clone();
        policy.controllers = Controllers::default();
        if let Some(file) = flags.target_kubeconfig.clone() {
            let (file, context, user) = (Some(file), None, flags.target_user.clone());
            policy.gardener.target = Target::Apart(Kubeconfig::Chosen {
                file,
                context,
                user,
            });
        }
        let (target, sees_nodes) = match (&policy.gardener.target, api) {
            (Target::Apart(login), _) => (Some(connect(login)?.0), true),
            (Target::Control, Api::Openshift) => (None, true),
            // Without a config, Gardener's Nodes are far likelier to be in a shoot than here.
            (Target::Control, Api::Gardener) => (None, matches!(source, Source::File(_))),
            (Target::Control, Api::ClusterApi) | (Target::None, _) => (None, false),
        };
        let (settings, control, of_nodes) = (config.clone(), kube.clone(), target.clone());
        let work = async |clients| {
            let session = Self {
                clients,
                flags: flags.clone(),
                kube,
                caller,
                target,
                settings: source,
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
        ReadOnlySession::run(settings, control, of_nodes, io.handle().clone(), work)?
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

    pub fn kube_of(&self, in_target: bool) -> &kube::Client {
        self.target
            .as_ref()
            .filter(|_| in_target)
            .unwrap_or(&self.kube)
    }

    /// The start of a command that reaches the same cluster.
    pub fn kubectl(&self, in_target: bool) -> String {
        let gardener = &self.policy.gardener;
        let path = |login: &Kubeconfig| match login {
            Kubeconfig::File(file)
            | Kubeconfig::Chosen {
                file: Some(file), ..
            } => Some(file.clone()),
            _ => None,
        };
        let (file, context) = match (
            &gardener.target,
            &self.flags.kubeconfig,
            &self.flags.context,
        ) {
            (Target::Apart(login), ..) if in_target => (path(login), None),
            (_, None, None) => (path(&gardener.control), None),
            (_, file, context) => (file.clone(), context.as_deref()),
        };
        let file = file.map(|it| format!(" --kubeconfig {}", shell_word(&it.to_string_lossy())));
        let context = context.map(|it| format!(" --context {}", shell_word(it)));
        format!(
            "kubectl{}{}",
            file.unwrap_or_default(),
            context.unwrap_or_default()
        )
    }

    /// The controller has no need of some kinds of template, so its account may not list them.
    pub async fn templates(&self, resource: Resource) -> Result<Vec<Value>, KubeError> {
        let api = self.api(resource, false, self.namespace.as_ref());
        let refusal = match api.list(named(None), |it| serde_json::from_str(it)).await {
            Err(refusal @ KubeError::Refused(_)) => refusal,
            listed => return listed,
        };
        // A refusal comes before the news that there is no such kind.
        let cluster = self.clients.cluster(false);
        let served = cluster.discover(Lane::State, resource.api_version).await?;
        if !served.iter().any(|it| it.name == resource.plural) {
            return Ok(Vec::new());
        }
        let api = Self::dynamic_api(&self.caller, resource, self.namespace.as_ref());
        let (all, patience) = (named(None), self.policy.timeouts.kubernetes_call);
        let listed = tokio::time::timeout(patience, api.list(&all)).await?;
        Ok(listed
            .or(Err(refusal))?
            .iter()
            .map(|it| json!(it))
            .collect())
    }

    /// Outside the clients that refuse every change.
    pub fn dynamic_api(
        client: &kube::Client,
        resource: Resource,
        namespace: Option<&Text>,
    ) -> kube::Api<DynamicObject> {
        let (group, version) = resource.api_version.split_once('/').unwrap_or_default();
        let kind = GroupVersionKind::gvk(group, version, resource.kind);
        let kind = ApiResource::from_gvk_with_plural(&kind, resource.plural);
        match namespace {
            Some(name) => kube::Api::namespaced_with(client.clone(), name, &kind),
            None => kube::Api::all_with(client.clone(), &kind),
        }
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

/// The ServiceAccount that a user's name stands for, if it does.
pub fn service_account(user: &str) -> Option<ObjectKey> {
    let (namespace, name) = user
        .strip_prefix("system:serviceaccount:")?
        .split_once(':')?;
    Some(ObjectKey::new(namespace, name))
}
