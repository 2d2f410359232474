//! Lists the whole group. No one list has all of a VM, so a sweep has three stages:
//!
//! 1. the subscription's power states,
//! 2. the group's interfaces, public addresses and loose disks, from Resource Graph,
//! 3. the group's VMs, and with their last page the leftovers.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::Instant;

use super::actions::{QUERY, STATUSES};
use super::addresses::Directory;
use super::client::Arm;
use super::errors::invalid;
use super::kind::Kind;
use super::wire::{Resource, key};
use super::{leftovers, ownership, vms};
use crate::cloud::wire::Page;
use crate::model::{CloudResult, HashMap, HashSet, Instance, Text};
use crate::providers::azure::names;
use crate::system;

const PARTS: [Kind; 3] = [Kind::Interface, Kind::Address, Kind::Disk];
const ROWS: usize = 1000;
/// Without Resource Graph, the lists of parts serve for this long for each of their pages.
const FOR_EACH_PAGE: Duration = Duration::from_secs(10);
/// Without the list of power states, a sweep renews so many by a get each, and only old ones.
const RENEWALS: usize = 40;
const OLD_VIEW: Duration = Duration::from_secs(30);
/// How long a sweep vouches that a name is free.
const RECENT: Duration = Duration::from_mins(3);

#[derive(Serialize, Deserialize)]
enum Cursor {
    Statuses(Option<String>),
    Parts(Option<String>),
    Vms(Option<String>),
}

#[derive(Deserialize)]
struct Rows {
    data: Vec<Resource>,
    #[serde(rename = "$skipToken")]
    next: Option<String>,
}

/// The parts as they were last read whole.
#[derive(Default)]
struct Parts {
    interfaces: HashSet<Text>,
    loose: HashMap<(Kind, Text), Resource>,
    read: Option<Instant>,
}

#[derive(Default)]
pub struct Sweep {
    /// When the list of power states began, if it could be read.
    viewed: Option<Instant>,
    directory: Directory,
    parts: Parts,
    vms: HashSet<Text>,
    pages: HashMap<&'static str, usize>,
    /// Without that list, the position of the first VM whose view is to be renewed.
    first_renewal: usize,
    /// Without Resource Graph, when the parts are next listed.
    relist: Option<Instant>,
}

impl Sweep {
    /// Whether a recent sweep showed no interface of this name.
    pub fn lacks_interface(&self, name: &str) -> bool {
        let Parts {
            interfaces, read, ..
        } = &self.parts;
        read.is_some_and(|at| at.elapsed() < RECENT) && !interfaces.contains(&key(name))
    }

    /// A stage that ends leads straight into the next, so a small group is one page.
    pub async fn page(
        &mut self,
        arm: &Arm<'_>,
        token: Option<&str>,
    ) -> CloudResult<Page<Instance>> {
        let cursor = token.map_or(Ok(Cursor::Statuses(None)), serde_json::from_str);
        let mut cursor = cursor.map_err(|_| invalid("the page token is not this driver's"))?;
        let (found, next) = loop {
            cursor = match cursor {
                Cursor::Statuses(link) => match self.statuses(arm, link).await? {
                    None => Cursor::Parts(None),
                    next => break (Vec::new(), Some(Cursor::Statuses(next))),
                },
                Cursor::Parts(token) => match self.parts(arm, token).await? {
                    None => Cursor::Vms(None),
                    next => break (Vec::new(), Some(Cursor::Parts(next))),
                },
                Cursor::Vms(link) => {
                    let (found, next) = self.vms(arm, link).await?;
                    break (found, next.map(|it| Cursor::Vms(Some(it))));
                }
            }
        };
        Ok((found, next.map(|it| json!(it).to_string())))
    }

    async fn statuses(
        &mut self,
        arm: &Arm<'_>,
        link: Option<String>,
    ) -> CloudResult<Option<String>> {
        if link.is_none() {
            (self.viewed, self.directory, self.pages) = (
                Some(Instant::now()),
                Directory::default(),
                HashMap::default(),
            );
        }
        let page = arm.page(STATUSES, vms::statuses_url(arm)?, link.as_deref());
        let page = match arm.endpoints.is_stack_hub {
            true => None,
            false => arm.denials.if_permitted(STATUSES, page).await?,
        };
        let Some((listed, next)) = page else {
            self.viewed = None;
            return Ok(None);
        };
        listed.iter().for_each(|vm| vms::note_view(arm, vm));
        Ok(self.count(arm, STATUSES, next))
    }

    async fn parts(&mut self, arm: &Arm<'_>, token: Option<String>) -> CloudResult<Option<String>> {
        let rows = match arm.endpoints.is_stack_hub {
            true => None,
            false => match arm
                .denials
                .if_permitted(QUERY, query(arm, token.as_deref()))
                .await
            {
                Err(error) if error.is_throttled() => return Err(error),
                rows => rows.unwrap_or_default(),
            },
        };
        let Some(Rows { data, next }) = rows else {
            return self.list_parts(arm).await.map(|()| None);
        };
        if token.is_none() {
            (self.parts, self.relist) = (Parts::default(), None);
        }
        for part in data {
            if let Some(kind) = PARTS
                .into_iter()
                .find(|it| it.calls().path.eq_ignore_ascii_case(&part.r#type))
            {
                self.add(kind, part, false);
            }
        }
        let next = next.filter(|it| !it.is_empty());
        self.parts.read = next.is_none().then(Instant::now);
        Ok(next)
    }

    async fn list_parts(&mut self, arm: &Arm<'_>) -> CloudResult<()> {
        if self.relist > Some(Instant::now()) {
            return Ok(());
        }
        let (began, mut pages) = (Instant::now(), 0);
        self.parts = Parts::default();
        for kind in PARTS {
            let action = kind.calls().list;
            let listed = arm.each(action, arm.list_url(kind)?, |it| self.add(kind, it, true));
            if arm.denials.if_permitted(action, listed).await?.is_some() {
                pages += arm.memory().pages_of(action);
            }
        }
        self.parts.read = Some(began);
        self.relist = Some(began + FOR_EACH_PAGE * u32::try_from(pages).unwrap_or(1));
        Ok(())
    }

    fn add(&mut self, kind: Kind, part: Resource, is_current: bool) {
        if kind != Kind::Disk {
            self.directory.add(kind, &part, is_current);
        }
        self.parts
            .interfaces
            .extend((kind == Kind::Interface).then(|| key(&part.name)));
        if part.holder().is_none()
            && ownership::is_marked(&part.tags)
            && !ownership::machines(kind, &part).is_empty()
        {
            self.parts.loose.insert((kind, key(&part.name)), part);
        }
    }

    async fn vms(&mut self, arm: &Arm<'_>, link: Option<String>) -> CloudResult<Page<Instance>> {
        let action = Kind::Vm.calls().list;
        let (listed, next): Page<Resource> = arm
            .page(action, arm.list_url(Kind::Vm)?, link.as_deref())
            .await?;
        if link.is_none() {
            self.vms.clear();
        }
        let mut found = Vec::new();
        for (position, vm) in (self.vms.len()..).zip(&listed) {
            let since = self.oldest_view(position);
            found.extend(match vms::has_view(arm, vm, since) {
                true => Some(vms::describe(arm, vm, &mut self.directory, 1).await?),
                false => vms::get(arm, &vm.name, &mut self.directory, 1).await?,
            });
        }
        self.vms.extend(found.iter().map(|it| it.id.clone()));
        let next = self.count(arm, action, next);
        if next.is_none() {
            if self.vms.is_empty() {
                // A list hides what may not be read, where a get is refused. Each name has a
                // small limit of its own.
                let nobody = format!("drover-check-{}", system::random_id());
                arm.get(Kind::Vm, &nobody).await?;
            }
            found.extend(self.leftovers(arm));
            self.directory = Directory::default();
            let next = self.first_renewal + RENEWALS;
            self.first_renewal = if next < self.vms.len() { next } else { 0 };
        }
        Ok((found, next))
    }

    /// Of the views that will do for the VM at this position in the list.
    fn oldest_view(&self, position: usize) -> Option<Instant> {
        let is_due = (self.first_renewal..self.first_renewal + RENEWALS).contains(&position);
        let renewed = Instant::now().checked_sub(OLD_VIEW).filter(|_| is_due);
        self.viewed.or(renewed)
    }

    /// The parts are older than the list of VMs, so none counts whose Machine has a VM by now.
    fn leftovers(&self, arm: &Arm<'_>) -> Vec<Instance> {
        let has_interface =
            |machine: &&Text| self.parts.interfaces.contains(&names::interface(machine));
        let leftover = |((kind, _), part): (&(Kind, Text), &Resource)| {
            let machines = ownership::machines(*kind, part);
            let machine = machines.iter().find(has_interface).or(machines.first())?;
            let has_vm = machines.iter().any(|it| self.vms.contains(it));
            (!has_vm).then(|| leftovers::describe(arm, *kind, part, machine, None))
        };
        self.parts.loose.iter().filter_map(leftover).collect()
    }

    /// Counts a page, and passes on the link to the next.
    fn count(&mut self, arm: &Arm<'_>, list: &'static str, next: Option<String>) -> Option<String> {
        let pages = self.pages.entry(list).or_default();
        *pages += 1;
        if next.is_none() {
            arm.memory().pages.insert(list, *pages);
        }
        next
    }
}

async fn query(arm: &Arm<'_>, token: Option<&str>) -> CloudResult<Rows> {
    let types = PARTS
        .map(|it| format!("'{}'", it.calls().path.to_lowercase()))
        .join(", ");
    // The group's name has been checked, and holds no quote.
    let query = format!(
        "Resources | where resourceGroup =~ '{}' | where type in~ ({types}) | where isempty(managedBy) \
         | project id, name, type, location, tags, properties | order by id asc",
        arm.group
    );
    let mut options = serde_json::Map::from_iter([
        ("$top".into(), json!(ROWS)),
        ("resultFormat".into(), json!("objectArray")),
    ]);
    options.extend(token.map(|it| ("$skipToken".into(), json!(it))));
    let body = json!({"subscriptions": [arm.credentials.subscription], "query": query, "options": options});
    let url = arm.url(
        "/providers/Microsoft.ResourceGraph/resources",
        ["2022-10-01"; 2],
    );
    arm.request(QUERY, url).body(&body).read().await
}
