//! Live reads and writes of the Nodes of unclaimed VMs, in whichever cluster they are.

use std::collections::hash_map::{Entry, HashMap};

use kube::config::{KubeConfigOptions, Kubeconfig};
use tracing::info;

use super::{Collector, Sites, send};
use crate::api::Related;
use crate::api::orphans::{Collect, Kept, Listed, NodeSource, Reach, Site, node_on};
use crate::k8s::{Client, KubeError, Lane, path};
use crate::model::{Election, Holds, Object, ObjectKey, RateLimit, SecretObject, Sensitive, Text};
use crate::node::{Node, Pod};

/// The key of core Cluster API's `<cluster>-kubeconfig` Secret.
const KUBECONFIG_KEY: &str = "value";
const WORKLOAD_RATE: RateLimit = RateLimit {
    per_second: 20.0,
    burst: 20,
};
const WORKLOAD_IN_FLIGHT: usize = 8;

/// A Node, and the way to its cluster.
#[derive(Clone)]
pub struct Host {
    pub cluster: Client,
    pub node: Node,
}

impl<S: Sites> Collector<S> {
    /// The Node of each VM, from one listing of each cluster.
    pub(super) async fn hosts(&self, vms: &[&Listed]) -> Vec<Result<Option<Host>, Kept>> {
        let (mut clusters, mut hosts) = (HashMap::new(), Vec::new());
        for vm in vms {
            let source = (&vm.site.namespace, &vm.site.nodes);
            let listed = match clusters.entry(source) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => new.insert(self.nodes(&vm.site, String::new()).await),
            };
            hosts.push(match &*listed {
                Ok(Some((cluster, nodes))) => node_on(vm, nodes).map(|node| {
                    let cluster = cluster.clone();
                    node.cloned().map(|node| Host { cluster, node })
                }),
                Err(kept) => Err(kept.clone()),
                Ok(None) => Ok(None),
            });
        }
        hosts
    }

    /// The API server's cache will do for a report. It takes a consistent list to `be_sure`.
    pub(super) async fn check_idle(
        &self,
        vm: &Listed,
        host: &Host,
        be_sure: bool,
    ) -> Result<(), Kept> {
        let (field, name) = ("spec.nodeName", host.node.meta().key.name.clone());
        let pods = send(
            self.context(),
            &host.cluster,
            async move |cluster| match be_sure {
                true => cluster.list_where::<Pod>(Lane::Drain, field, &name).await,
                false => Ok(cluster
                    .list_cached_where(Lane::Intake, field, &name)
                    .await?
                    .0),
            },
        );
        let unsure = |error| Kept::Unsure(format!("its Node's pods cannot be listed: {error}"));
        host.node.check_idle(vm, &pods.await.map_err(unsure)?)
    }

    /// Leaves another's cordon unlabelled, so that drover never lifts it.
    pub(super) async fn cordon(&self, site: &Site, host: &mut Host) -> Result<(), Kept> {
        if host.node.cordoned {
            return Ok(());
        }
        let source = (site.namespace.clone(), site.nodes.clone());
        self.tidy.borrow_mut().remove(&source);
        let cluster = host.cluster.stopped_by(Holds::on_deletes);
        let cordoned = self
            .patch(&cluster, &host.node, Some(&site.namespace))
            .await;
        let unsure = |error| Kept::Unsure(format!("its Node cannot be cordoned: {error}"));
        host.node = cordoned.map_err(unsure)?;
        Ok(())
    }

    pub(super) async fn uncordon(&self, site: &Site, host: &Host) -> Result<(), KubeError> {
        if host.node.is_cordoned_for(&site.namespace) {
            self.patch(&host.cluster, &host.node, None).await?;
        }
        Ok(())
    }

    pub(super) async fn remove_node(&self, host: &Host) -> Result<(), KubeError> {
        let meta = host.node.meta().clone();
        let (key, cluster) = (meta.key.clone(), host.cluster.stopped_by(Holds::on_deletes));
        let deleting = send(self.context(), &cluster, async move |cluster| {
            cluster.delete(Lane::Drain, Node::RESOURCE, &meta).await
        });
        deleting.await?;
        info!("deleted Node {key}, whose VM no Machine used");
        self.sites.release(&key).await
    }

    async fn patch(
        &self,
        cluster: &Client,
        node: &Node,
        namespace: Option<&Text>,
    ) -> Result<Node, KubeError> {
        let (key, patch) = (node.meta().key.clone(), node.cordon(namespace));
        let patching = send(self.context(), cluster, async move |cluster| {
            cluster.patch(Lane::Drain, &key, false, &patch).await
        });
        patching.await
    }

    /// `None` if there are no Nodes to mind.
    pub(super) async fn nodes(
        &self,
        site: &Site,
        selector: String,
    ) -> Result<Option<(Client, Vec<Node>)>, Kept> {
        let cluster = match &site.nodes {
            // Gardener's own sidecar asks after no Node either.
            NodeSource::None if S::Reconciler::reach(&self.context().policy) == Reach::Unknown => {
                return Ok(None);
            }
            NodeSource::None => {
                let cause = "gardener.target_kubeconfig is \"none\"; delete the VM by hand";
                return Err(Kept::NodesUnseen(cause.to_owned()));
            }
            NodeSource::Target => self.context().target.clone(),
            NodeSource::Workload(name) => {
                let key = ObjectKey::new(site.namespace.clone(), format!("{name}-kubeconfig"));
                let unseen = |problem| Kept::NodesUnseen(format!("Secret {key} {problem}"));
                self.workload_cluster(&key).await.map_err(unseen)?
            }
        };
        let listed = send(self.context(), &cluster, async move |cluster| {
            let url = path(Node::RESOURCE, &ObjectKey::default(), None);
            let listing = cluster.list_labelled(Lane::Intake, &url, &selector, Node::parse);
            listing.await
        });
        let failed = |error| match site.nodes {
            // It may not be up yet, or be out of drover's reach for good.
            NodeSource::Workload(_) => Kept::NodesUnseen(format!("the listing failed: {error}")),
            _ => Kept::Unsure(format!("the Nodes cannot be listed: {error}")),
        };
        Ok(Some((cluster.clone(), listed.await.map_err(failed)?)))
    }

    async fn workload_cluster(&self, key: &ObjectKey) -> Result<Client, &'static str> {
        let context = self.context();
        let secret = match self.engine.related.get::<SecretObject>(key).1 {
            Related::Found(found) => found,
            Related::Missing => return Err("does not exist"),
            Related::Loading | Related::Unreadable(_) => return Err("cannot be read"),
        };
        let text = secret.secret.data.get(KUBECONFIG_KEY);
        let kubeconfig = embedded(text.ok_or("has no key \"value\"")?)?;
        // An error may quote the kubeconfig, so none is passed on.
        let connecting = context.io.spawn(async move {
            let options = KubeConfigOptions::default();
            let config = kube::Config::from_custom_kubeconfig(kubeconfig, &options).await;
            let mut config = config.ok()?;
            config.default_retry = false;
            config.connect_timeout = Some(Election::CONNECT_TIMEOUT);
            kube::Client::try_from(config).ok()
        });
        let client = connecting.await.ok().flatten();
        Ok(Client::new(
            client.ok_or(UNUSABLE)?,
            WORKLOAD_RATE,
            WORKLOAD_IN_FLIGHT,
            context.policy.timeouts.kubernetes_call,
            context.gate.clone(),
            Box::new(|_, _, _| {}),
        ))
    }
}

const UNUSABLE: &str = "holds no usable kubeconfig";

/// Whoever can write a Secret must not be able to have drover run a program, or send its files.
fn embedded(text: &Sensitive) -> Result<Kubeconfig, &'static str> {
    let text = str::from_utf8(text.expose()).or(Err(UNUSABLE))?;
    let kubeconfig = Kubeconfig::from_yaml(text).or(Err(UNUSABLE))?;
    let mut clusters = kubeconfig.clusters.iter().flat_map(|it| &it.cluster);
    let mut users = kubeconfig.auth_infos.iter().flat_map(|it| &it.auth_info);
    let reaches_out = clusters.any(|it| it.certificate_authority.is_some())
        || users.any(|it| {
            let files = [&it.token_file, &it.client_certificate, &it.client_key];
            it.exec.is_some() || it.auth_provider.is_some() || files.iter().any(|it| it.is_some())
        });
    match reaches_out {
        true => Err("names a file or a plugin; embed the credentials in its kubeconfig"),
        false => Ok(kubeconfig),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_workload_kubeconfig_may_name_no_file_and_no_plugin() {
        let is_taken = |cluster: Value, user: Value| {
            let kubeconfig = json!({
                "clusters": [{"name": "a", "cluster": cluster}],
                "users": [{"name": "a", "user": user}],
            });
            embedded(&Sensitive::new(kubeconfig.to_string())).is_ok()
        };
        let data = json!({"client-certificate-data": "YQ==", "client-key-data": "YQ=="});
        assert!(is_taken(
            json!({"certificate-authority-data": "YQ=="}),
            data
        ));
        assert!(!is_taken(json!({"certificate-authority": "ca"}), json!({})));
        for user in [
            json!({"exec": {"command": "plugin"}}),
            json!({"auth-provider": {"name": "gcp", "config": {}}}),
            json!({"tokenFile": "token"}),
            json!({"client-certificate": "certificate"}),
            json!({"client-key": "key"}),
        ] {
            assert!(!is_taken(json!({}), user.clone()), "{user}");
        }
        assert!(embedded(&Sensitive::new([0xff])).is_err());
    }
}
