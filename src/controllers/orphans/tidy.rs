//! Finishes with the Nodes that a restart or a failure left cordoned.

use std::collections::HashSet;
use std::error::Error;

use tracing::debug;

use super::nodes::Host;
use super::search::Survey;
use super::{Collector, Sites};
use crate::api::orphans::{CORDONED_LABEL, Claims, Site};
use crate::model::{Lookup, Object, ObjectKey, Request, Text, Way};
use crate::node::{Node, instance_in};

impl<S: Sites> Collector<S> {
    /// `spared` has the keys of the unclaimed VMs that are to stay.
    pub(super) async fn tidy_up(&self, survey: &Survey, claims: &Claims, spared: &HashSet<Text>) {
        let mut visited = HashSet::new();
        for site in &survey.seen {
            let source = (site.namespace.clone(), site.nodes.clone());
            if self.tidy.borrow().contains(&source) || !visited.insert(source.clone()) {
                continue;
            }
            let _alone = self.cordoning.lock().await;
            let selector = format!("{CORDONED_LABEL}={}", site.namespace);
            let nodes = self.nodes(site, selector).await;
            let Ok(Some((cluster, nodes))) = nodes.inspect_err(|kept| debug!("{kept}")) else {
                continue;
            };
            if nodes.is_empty() {
                self.tidy.borrow_mut().insert(source);
            }
            for node in nodes {
                let cluster = cluster.clone();
                let host = Host { cluster, node };
                if let Err(error) = self.finish(site, &host, survey, claims, spared).await {
                    debug!("a cordoned Node is left for now: {error}");
                }
            }
        }
    }

    async fn finish(
        &self,
        site: &Site,
        host: &Host,
        survey: &Survey,
        claims: &Claims,
        spared: &HashSet<Text>,
    ) -> Result<(), Box<dyn Error>> {
        let (node, listed) = (&host.node, &survey.listed);
        let vm = listed.iter().find(|vm| node.runs_on(vm));
        let stays = claims.has_node(&node.meta().key.name)
            || match vm {
                Some(vm) => spared.contains(&vm.key()) || claims.standing(vm, listed).is_claimed(),
                None => self.has_unlisted_vm(site, node, survey).await?,
            };
        if stays {
            self.uncordon(site, host).await?;
        } else if vm.is_none() && survey.is_whole(&site.namespace) {
            self.remove_node(host).await?;
        }
        Ok(())
    }

    /// No search shows a VM that has lost the cluster's tags, so it is looked up by its ID.
    async fn has_unlisted_vm(
        &self,
        own: &Site,
        node: &Node,
        survey: &Survey,
    ) -> Result<bool, String> {
        let (id, name) = (instance_in(node.provider_id.trim()), &node.meta().key.name);
        if id.is_empty() {
            return Ok(false);
        }
        let about = ObjectKey::new(own.namespace.clone(), name.clone());
        let sites = survey.seen.iter();
        for site in sites.filter(|it| it.namespace == own.namespace && it.nodes == own.nodes) {
            let lookup = Lookup {
                owner: site.owner(id.clone(), Text::default()),
                ids: vec![id.clone()],
                way: Way::ById,
            };
            let found = self.list(site, Request::Exists(lookup), &about).await?;
            match found.iter().find(|vm| node.runs_on(vm)) {
                // It may be a deleted one, which reads show for a while yet.
                Some(vm) if vm.instance.has_marks(&site.marks) => {
                    return Err("its VM shows in a look-up and not in the sweep".to_owned());
                }
                Some(_) => return Ok(true),
                None => {}
            }
        }
        Ok(false)
    }
}
