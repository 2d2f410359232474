//! `drover rollout`. It judges a set as the controller does, from the objects and not from the set's
//! conditions, which older CRDs drop.

mod change;
mod plan;
mod status;

use std::rc::Rc;
use std::time::Duration;

use serde_json::Value;

pub use self::change::{Change, change};
pub use self::plan::{Edit, plan};
pub use self::status::{Status, Wait, status};
use super::error::ToolError;
use super::session::Session;
use crate::api::Related;
use crate::api::openshift::machine::Machine;
use crate::api::openshift::machine_set::{MachineSet, Replica, STRATEGY_ANNOTATION};
use crate::fleet::machine_set::SetSpec;
use crate::fleet::member::Member;
use crate::k8s::{Informer, KubeError};
use crate::model::{Fault, Object, ObjectKey, Text};
use crate::node::Node;

/// The Machines of a namespace and the Nodes, kept current.
struct Watches {
    machines: Rc<Informer<Machine>>,
    nodes: Rc<Informer<Node>>,
}

impl Watches {
    async fn start(session: &Session, namespace: &Text) -> Result<Self, ToolError> {
        let (machines, nodes) = tokio::try_join!(
            watch(session, Some(namespace.clone())),
            watch(session, None)
        )?;
        Ok(Self { machines, nodes })
    }

    /// Shows `look` the set's Machines.
    fn of<T>(
        &self,
        set: &MachineSet,
        session: &Session,
        look: impl FnOnce(&[Replica<'_>]) -> T,
    ) -> T {
        let (machines, nodes) = (self.machines.objects(), self.nodes.objects());
        let own = machines.values().filter(|it| set.controls(it));
        let member = |it: &Machine| Member::from(it).within(&session.config.act_on);
        let mut own = Vec::from_iter(own.map(|it| (member(it), it)));
        own.sort_by_key(|(member, _)| member.meta.key.clone());
        let replicas = own.iter().map(|(member, machine)| Replica {
            member,
            machine,
            node: (member.node.clone())
                .and_then(|name| Some(&**nodes.get(&ObjectKey::new("", name))?))
                .or_else(|| set.unlinked_node(machine, nodes.values().map(|it| &**it))),
        });
        look(&Vec::from_iter(replicas))
    }
}

/// Returns once it has listed them all.
async fn watch<T: Object>(
    session: &Session,
    namespace: Option<Text>,
) -> Result<Rc<Informer<T>>, ToolError> {
    let informer = session.clients.watch::<T>(namespace);
    loop {
        match informer.get(&ObjectKey::default()) {
            Related::Loading => tokio::time::sleep(Duration::from_millis(20)).await,
            Related::Unreadable(cause) => {
                return Err(ToolError::List(
                    T::RESOURCE.plural,
                    KubeError::Refused(cause),
                ));
            }
            Related::Missing | Related::Found(_) => return Ok(informer),
        }
    }
}

/// `kubectl get -o name` puts the kind before the name.
fn key_of(session: &Session, name: &str) -> Result<ObjectKey, ToolError> {
    let namespace = session.namespace.clone().ok_or(ToolError::NoSetNamespace)?;
    Ok(ObjectKey::new(
        namespace,
        name.rsplit('/').next().unwrap_or(name),
    ))
}

fn not_found(key: &ObjectKey) -> ToolError {
    let place = format!("namespace {}", key.namespace);
    ToolError::NotFound(MachineSet::RESOURCE.kind, key.name.to_string(), place)
}

async fn read(session: &Session, key: &ObjectKey) -> Result<Option<Value>, ToolError> {
    let api = session.api(MachineSet::RESOURCE, false, Some(&key.namespace));
    let only = crate::k8s::named(Some(&key.name));
    let listed = api.list(only, |json| serde_json::from_str(json)).await;
    Ok(listed
        .map_err(|it| ToolError::List(MachineSet::RESOURCE.plural, it))?
        .pop())
}

fn parse(key: &ObjectKey, set: &Value) -> Result<MachineSet, ToolError> {
    MachineSet::parse(&set.to_string()).map_err(|error| ToolError::Unreadable {
        object: format!("MachineSet {key}"),
        cause: error.to_string(),
    })
}

/// Fails for a set that the controller leaves alone.
fn spec_of<'s>(set: &'s MachineSet, session: &Session) -> Result<&'s SetSpec, ToolError> {
    let problem = match &set.spec {
        Err(faults) => Fault::list(faults),
        _ if set.is_foreign() => "its providerSpec is for no cloud that drover drives".to_owned(),
        _ if set.is_paused() => "its authoritativeAPI is not MachineAPI".to_owned(),
        _ if !session.config.act_on.matches(set.template_labels()) => {
            "act_on in drover's config does not match its template's labels".to_owned()
        }
        Ok(spec) => return Ok(spec),
    };
    Err(ToolError::Set(set.meta.key.clone(), problem))
}

fn does_not_roll() -> String {
    format!(
        "it does not ask for rolling updates; annotate it with {STRATEGY_ANNOTATION}=RollingUpdate"
    )
}
