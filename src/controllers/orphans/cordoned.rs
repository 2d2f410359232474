//! Finishes with the Nodes that a restart or a failure left cordoned.

use std::error::Error;

use itertools::Itertools;
use tracing::debug;

use super::nodes::Host;
use super::{Collector, Sites, look_up};
use crate::api::orphans::{CORDONED_LABEL, Claims, Site, Survey};
use crate::model::{HashSet, Text};
use crate::node::{Node, instance_in};

#[derive(Debug, thiserror::Error)]
#[error("its VM shows in a look-up and not in the sweep")]
struct Unswept;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

impl<S: Sites> Collector<S> {
    /// `spared` has the keys of the unclaimed VMs that are to stay.
    pub(super) async fn finish_cordoned(
        &self,
        survey: &Survey,
        claims: &Claims,
        spared: &HashSet<Text>,
    ) {
        let finish = async |site: &Site, host: Host| -> Result<()> {
            let (node, listed) = (&host.node, &survey.listed);
            let vm = listed.iter().find(|vm| node.runs_on(vm));
            let stays = match vm {
                _ if claims.has_node(&node.meta.key.name) => true,
                Some(vm) => spared.contains(&vm.key()) || claims.status(vm, listed).is_claimed(),
                None => self.has_unlisted_vm(site, node, survey).await?,
            };
            if stays {
                self.uncordon(site, &host).await?;
            } else if vm.is_none() && survey.is_whole(&site.namespace) {
                self.delete_node(&host).await?;
            }
            Ok(())
        };
        let sites = survey.seen.iter().filter(|it| self.check_scope(it).is_ok());
        let sites = sites.unique_by(|site| site.node_cluster());
        for site in sites.filter(|it| !self.uncordoned.borrow().contains(&it.node_cluster())) {
            let _alone = self.cordoning.lock().await;
            let labels = format!("{CORDONED_LABEL}={}", site.namespace);
            let hosts = self.nodes(site, &labels).await;
            if hosts.as_ref().is_ok_and(Vec::is_empty) {
                self.uncordoned.borrow_mut().insert(site.node_cluster());
            }
            for host in hosts.inspect_err(|it| debug!("{it}")).unwrap_or_default() {
                if let Err(error) = finish(site, host).await {
                    debug!("a cordoned Node is left for now: {error}");
                }
            }
        }
    }

    /// No search shows a VM that has lost the cluster's tags, so it is looked up by its ID.
    async fn has_unlisted_vm(&self, own: &Site, node: &Node, survey: &Survey) -> Result<bool> {
        let id = instance_in(node.provider_id.trim());
        let sites = survey.seen.iter().filter(|_| !id.is_empty());
        for site in sites.filter(|it| it.node_cluster() == own.node_cluster()) {
            let request = look_up(site.owner(id.clone(), Text::default()), Some(&id));
            let found = self.list(site, request, &node.meta.key.name).await?;
            match found.iter().find(|vm| node.runs_on(vm)) {
                // It may be a deleted one, which reads show for a while yet.
                Some(vm) if vm.instance.has_marks(&site.marks) => return Err(Unswept.into()),
                Some(_) => return Ok(true),
                None => {}
            }
        }
        Ok(false)
    }
}
