//! Whether the cluster serves what drover uses, and lets this user do all that drover does.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::{join_all, try_join_all};
use http::Method;
use serde_json::{Value, json};

use super::{Check, Verdict};
use crate::api::Target;
use crate::api::gardener::class::ClassKind;
use crate::api::inspect::text;
use crate::api::permissions::{Job, Permission, Reach, needed};
use crate::config::Api;
use crate::k8s::{KubeError, Lane};
use crate::manager::leases;
use crate::model::{Resource, Text};
use crate::tools::counted;
use crate::tools::session::Session;

/// `referred` are the namespaces of the Machines and of what they refer to.
pub async fn check(
    session: &Session,
    leases_in: Option<&Text>,
    referred: &BTreeSet<Text>,
) -> Vec<Check> {
    let mut jobs = match (session.family.api, session.sees_nodes) {
        (Api::Openshift, _) => Job::of_openshift(session.config.policy.controllers),
        (Api::Gardener, false) => vec![Job::GardenerControl],
        (Api::Gardener, true) => vec![Job::GardenerControl, Job::GardenerTarget],
        (Api::ClusterApi, _) => vec![Job::ClusterApi],
    };
    jobs.extend(leases_in.map(|_| Job::LeaderElection));
    let (address, is_open) = (
        session.config.metrics_address,
        session.config.insecure_metrics,
    );
    let is_guarded = address.is_some_and(|it| !it.ip().is_loopback()) && !is_open;
    jobs.extend(is_guarded.then_some(Job::Diagnostics));
    let mut permissions = needed(&jobs);
    let mut checks = definitions(session, &mut permissions).await;
    if jobs.contains(&Job::GardenerControl)
        && !session.sees_nodes
        && session.policy.gardener.target != Target::None
    {
        let detail = "not checked; name it with --target-kubeconfig or --config";
        checks.push(Verdict::Warning.on("rbac", "the target cluster", detail));
    }

    let (everywhere, system) = (Text::default(), Text::new("kube-system"));
    let watched = session.namespace.as_ref().unwrap_or(&everywhere);
    let places = |permission: &Permission| match permission.reach {
        Reach::Watched => vec![watched],
        // Secrets are never read across the cluster.
        Reach::Referred if referred.is_empty() => session.namespace.iter().collect(),
        // A class is always beside its Machines.
        Reach::Referred if permission.resource != "secrets" => vec![watched],
        Reach::Referred => referred.iter().collect(),
        Reach::Leases => leases_in.into_iter().collect(),
        Reach::KubeSystem => vec![&system],
        Reach::Cluster => vec![&everywhere],
    };
    let asked = permissions
        .iter()
        .flat_map(|it| places(it).into_iter().map(move |place| (it, place)));
    let asked = asked.map(async |(permission, place)| {
        (permission, place, allows(session, permission, place).await)
    });
    let answers = join_all(asked).await;

    // One line for each resource and place, or for each cause of not knowing.
    let mut refused = BTreeMap::<_, Vec<&str>>::new();
    let mut unknown = BTreeSet::new();
    for (permission, place, answer) in &answers {
        let resource = Permission {
            verb: "",
            ..**permission
        };
        match answer {
            Ok(true) => {}
            Ok(false) => refused
                .entry((resource, *place))
                .or_default()
                .push(permission.verb),
            Err(error) => _ = unknown.insert((cluster_of(session, permission), error.to_string())),
        }
    }
    checks.extend(refused.iter().map(|((resource, place), verbs)| {
        let place = match place.as_str() {
            "" => format!("throughout {}", cluster_of(session, resource)),
            name if resource.in_target => {
                format!("in namespace {name} of {}", cluster_of(session, resource))
            }
            name => format!("in namespace {name}"),
        };
        let (verdict, remedy) = match resource.resource {
            "deployments" => (Verdict::Warning, "grant that, unless drover is the sidecar"),
            _ => (Verdict::Failed, "grant that"),
        };
        let detail = format!("may not {} {place}; {remedy}", verbs.join(", "));
        verdict.on("rbac", resource.to_string().trim(), detail)
    }));
    checks.extend(unknown.iter().map(|(cluster, error)| {
        Verdict::Failed.on(
            "rbac",
            cluster,
            format!("cannot ask what is allowed: {error}"),
        )
    }));
    if refused.is_empty() && unknown.is_empty() {
        let detail = "all are granted to this user; --as checks another";
        checks.push(Verdict::Ok.on("rbac", counted(answers.len(), "permission"), detail));
    }
    checks
}

fn cluster_of(session: &Session, permission: &Permission) -> &'static str {
    match session.policy.gardener.target {
        Target::Apart(_) if permission.in_target => "the target cluster",
        _ => "the cluster",
    }
}

/// A role may grant all but the creation of Leases by name.
async fn allows(
    session: &Session,
    permission: &Permission,
    namespace: &str,
) -> Result<bool, KubeError> {
    if permission.reach != Reach::Leases || permission.verb == "create" {
        let name = permission.object().unwrap_or_default();
        return review(session, permission, namespace, name).await;
    }
    let seats = leases::seats(session.family.api, session.config.policy.controllers);
    let names = seats.iter().flat_map(|seat| &seat.leases);
    let answers = try_join_all(names.map(|name| review(session, permission, namespace, name)));
    Ok(!answers.await?.contains(&false))
}

/// A review is a question: the API server stores nothing.
async fn review(
    session: &Session,
    permission: &Permission,
    namespace: &str,
    name: &str,
) -> Result<bool, KubeError> {
    let Permission {
        group,
        resource,
        subresource,
        verb,
        ..
    } = permission;
    let attributes = json!({
        "namespace": namespace, "group": group, "resource": resource, "subresource": subresource, "verb": verb,
        "name": name,
    });
    let cluster = session.visit.cluster(permission.in_target);
    cluster.allows(attributes).await
}

/// Checks the custom resources among `permissions`, and takes out those of kinds that are not served.
async fn definitions(session: &Session, permissions: &mut BTreeSet<Permission>) -> Vec<Check> {
    let (family, mut checks) = (&session.family, Vec::new());
    let resources = family.templates.iter().chain([&family.resource]);
    let versions: BTreeSet<&str> = resources.map(|it: &Resource| it.api_version).collect();
    let cluster = session.visit.cluster(false);
    for version in versions {
        let reply = cluster.send(Lane::State, Method::GET, format!("/apis/{version}"), None);
        let reply: Value = match reply.await {
            Ok(body) => serde_json::from_str(&body).unwrap_or_default(),
            Err(KubeError::NotFound(_)) => Value::Null,
            Err(error) => {
                checks.push(Verdict::Failed.on("crd", version, error));
                continue;
            }
        };
        let served = reply
            .get("resources")
            .and_then(Value::as_array)
            .into_iter()
            .flatten();
        let served: BTreeSet<&str> = served.map(|resource| text(resource, "/name")).collect();
        let in_group = |it: &Permission| version.split('/').next() == Some(it.group);
        let used: BTreeSet<&str> = permissions
            .iter()
            .filter(|it| in_group(it))
            .map(|it| it.resource)
            .collect();
        let is_class = |name: &str| ClassKind::all().any(|kind| kind.resource().plural == name);
        let has_a_class = used
            .iter()
            .any(|name| is_class(name) && served.contains(name));
        let mut sound = Vec::new();
        for name in used {
            let writes_status =
                |it: &Permission| in_group(it) && it.resource == name && it.subresource == "status";
            let problem = if !served.contains(name) {
                permissions.retain(|it| !in_group(it) || it.resource != name);
                // One kind of class is enough.
                if is_class(name)
                    && (has_a_class || name != ClassKind::MACHINE_CLASS.resource().plural)
                {
                    continue;
                }
                format!("{name} is not served; install its CRD, or switch off the job that uses it")
            } else if permissions.iter().any(writes_status)
                && !served.contains(&*format!("{name}/status"))
            {
                format!("{name} has no status subresource; install a newer CRD")
            } else {
                sound.push(name);
                continue;
            };
            checks.push(Verdict::Failed.on("crd", version, problem));
        }
        if !sound.is_empty() {
            checks.push(Verdict::Ok.on("crd", version, format!("serves {}", sound.join(", "))));
        }
    }
    checks
}
