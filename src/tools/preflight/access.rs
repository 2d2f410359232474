//! Whether the cluster serves what drover uses, and lets drover's account do all that drover does.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::{join_all, try_join_all};
use k8s_openapi::api::authorization::v1::ResourceAttributes;

use super::account::Account;
use super::check::{Check, Verdict};
use crate::api::Target;
use crate::api::gardener::class::ClassKind;
use crate::api::openshift::provider::CaConfigMap;
use crate::api::permissions::{Job, Permission, RbacScope, needed};
use crate::config::Api;
use crate::k8s::{KubeError, Lane};
use crate::model::Text;
use crate::tools::report::counted;
use crate::tools::session::Session;
use crate::tools::snapshot::Kinds;

/// The second of `accounts` is for the target cluster, if that is another. `referred` are the
/// namespaces of the Machines and of what they refer to.
pub async fn check(
    session: &Session,
    accounts: &[Account<'_>],
    leases_in: Option<&Text>,
    leases: &[&str],
    referred: &BTreeSet<Text>,
    ca_config_maps: &[CaConfigMap],
) -> Vec<Check> {
    let (config, target) = (&session.config, &session.policy.gardener.target);
    let mut jobs = match (session.choice.api(), session.sees_nodes) {
        (Api::Openshift, _) => Job::of_openshift(config.policy.controllers),
        (Api::Gardener, false) => vec![Job::GardenerControl],
        (Api::Gardener, true) => vec![Job::GardenerControl, Job::GardenerTarget],
        (Api::ClusterApi, _) => vec![Job::ClusterApi],
    };
    let omits_target = jobs == [Job::GardenerControl] && *target != Target::None;
    jobs.extend(leases_in.map(|_| Job::LeaderElection));
    let exposed = config.metrics_address.filter(|it| !it.ip().is_loopback());
    jobs.extend((exposed.is_some() && !config.insecure_metrics).then_some(Job::Diagnostics));
    let always = needed(&jobs);
    jobs.extend(leases_in.map(|_| Job::Standby));
    jobs.extend(ca_config_maps.iter().copied().map(Job::CloudTrust));
    // The roles of a Go controller's account lack these, and in its place drover does without.
    jobs.extend(match session.choice.api() {
        _ if session.settings.is_in_place() => None,
        Api::Openshift => config
            .policy
            .controllers
            .machine
            .then_some(Job::TerminationNotice),
        Api::Gardener => Some(Job::GardenerBeside),
        Api::ClusterApi => None,
    });
    let mut permissions = needed(&jobs);
    let mut checks = crds(session, &mut permissions).await;
    if omits_target {
        let detail = "not checked; name it with --target-kubeconfig";
        checks.push(Verdict::Warning.on("rbac", "the target cluster", detail));
    }

    let watched = session.namespace.as_deref();
    let namespaces = |permission: &Permission| match permission.scope {
        // Secrets are never read across the cluster.
        RbacScope::Referred if referred.is_empty() => Vec::from_iter(watched),
        RbacScope::Referred if permission.resource == "secrets" => {
            referred.iter().map(Text::as_str).collect()
        }
        // A class is always beside its Machines.
        RbacScope::Watched | RbacScope::Referred => vec![watched.unwrap_or_default()],
        RbacScope::Leases => Vec::from_iter(leases_in.map(Text::as_str)),
        RbacScope::KubeSystem => vec!["kube-system"],
        RbacScope::CloudConfig(config_map) => vec![config_map.namespace],
        RbacScope::Cluster => vec![""],
    };
    let each = |it: &Permission| std::iter::repeat(*it).zip(namespaces(it));
    let asked = Vec::from_iter(permissions.iter().flat_map(each));
    let place_of = |it: &Permission| usize::from(it.in_target && accounts.len() > 1);
    let answers = asked
        .iter()
        .filter_map(|it| Some(allows(accounts.get(place_of(&it.0))?, it, leases)));
    let cluster_of = |permission: &Permission| match target {
        Target::Apart(_) if permission.in_target => "the target cluster",
        _ => "the cluster",
    };

    // One line for each resource and namespace, or for each cause of not knowing.
    let (mut refused, mut unknown) = (BTreeMap::<_, Vec<&str>>::new(), BTreeSet::new());
    for (&(mut resource, namespace), answer) in asked.iter().zip(join_all(answers).await) {
        let verb = std::mem::take(&mut resource.verb);
        match answer {
            Ok(true) => {}
            Ok(false) => refused.entry((resource, namespace)).or_default().push(verb),
            Err(error) => _ = unknown.insert((cluster_of(&resource), error.to_string())),
        }
    }
    let is_providers = session.choice.api() == Api::ClusterApi && session.settings.is_in_place();
    for ((resource, namespace), verbs) in &refused {
        let place = match (*namespace, cluster_of(resource)) {
            ("", cluster) => format!("throughout {cluster}"),
            (name, cluster) if resource.in_target => format!("in namespace {name} of {cluster}"),
            (name, _) => format!("in namespace {name}"),
        };
        let is_always_needed =
            |verb: &&'static str| always.contains(&Permission { verb, ..*resource });
        let (verdict, remedy) = match verbs.iter().any(is_always_needed) {
            // Its provider's account may write ConfigMaps only in its own namespace.
            _ if resource.resource == "configmaps" && is_providers => (
                Verdict::Warning,
                "grant that, or a restart forgets the brake's state",
            ),
            true => (Verdict::Failed, "grant that"),
            false if matches!(resource.scope, RbacScope::CloudConfig(_)) => (
                Verdict::Warning,
                "grant that, or the cloud's CA bundle is not used",
            ),
            false if resource.resource == "leases" => {
                (Verdict::Warning, "grant that, or a standby must poll")
            }
            false => (
                Verdict::Warning,
                "grant that, unless drover runs in a Go controller's place",
            ),
        };
        let detail = format!("may not {} {place}; {remedy}", verbs.join(", "));
        checks.push(verdict.on("rbac", resource.to_string().trim(), detail));
    }
    for (cluster, error) in &unknown {
        let detail = format!("cannot ask what is allowed: {error}");
        checks.push(Verdict::Failed.on("rbac", cluster, detail));
    }
    for (place, account) in accounts.iter().enumerate() {
        let own = Vec::from_iter(
            asked
                .iter()
                .map(|it| &it.0)
                .filter(|it| place_of(it) == place),
        );
        let is_refused = refused.keys().any(|(it, _)| place_of(it) == place);
        let (Some(first), false, true) = (own.first(), is_refused, unknown.is_empty()) else {
            continue;
        };
        let (name, cluster) = (account.name(), cluster_of(first));
        let flags = if place == 0 {
            "--as or --manifests"
        } else {
            "--target-as or --target-manifests"
        };
        let (verdict, detail) = match account.may_do_anything().await {
            true => (
                Verdict::Warning,
                format!(
                    "{name} may do anything in {cluster}, which proves nothing; check drover's account with {flags}"
                ),
            ),
            false => (
                Verdict::Ok,
                format!("all are granted to {name} in {cluster}"),
            ),
        };
        checks.push(verdict.on("rbac", counted(own.len(), "permission"), detail));
    }
    checks
}

async fn allows(
    account: &Account<'_>,
    (permission, namespace): &(Permission, &str),
    leases: &[&str],
) -> Result<bool, KubeError> {
    // A role may grant all but the creation of Leases by name.
    let names = match permission.object() {
        None if permission.scope == RbacScope::Leases && permission.verb != "create" => leases,
        object => &[object.unwrap_or_default()],
    };
    let reviews = names.iter().map(|name| {
        account.may(ResourceAttributes {
            verb: Some(permission.verb.into()),
            group: Some(permission.group.into()),
            resource: Some(permission.resource.into()),
            subresource: Some(permission.subresource.into()),
            namespace: Some((*namespace).into()),
            name: Some((*name).into()),
            ..Default::default()
        })
    });
    Ok(!try_join_all(reviews).await?.contains(&false))
}

/// Checks the custom resources among `permissions`, and takes out those of kinds that are not served.
async fn crds(session: &Session, permissions: &mut BTreeSet<Permission>) -> Vec<Check> {
    let (kinds, cluster) = (Kinds::of(session), session.clients.cluster(false));
    let resources = kinds.templates.iter().chain([&kinds.machine]);
    let is_class = |name: &str| ClassKind::all().any(|kind| kind.resource().plural == name);
    let mut checks = Vec::new();
    for version in BTreeSet::from_iter(resources.map(|it| it.api_version)) {
        let mut fail = |problem| checks.push(Verdict::Failed.on("crd", version, problem));
        let served = cluster.discover(Lane::State, version).await;
        let Ok(served) = served.map_err(|error| fail(error.to_string())) else {
            continue;
        };
        let is_served = |name: &str| served.iter().any(|it| it.name == name);
        let in_group = |it: &Permission| version.split('/').next() == Some(it.group);
        // With whether its status is written.
        let mut used = BTreeMap::<_, bool>::new();
        for permission in permissions.iter().filter(|it| in_group(it)) {
            *used.entry(permission.resource).or_default() |= permission.subresource == "status";
        }
        permissions.retain(|it| !in_group(it) || is_served(it.resource));
        let has_a_class = ClassKind::all().any(|kind| is_served(kind.resource().plural));
        let (current_class, mut sound) = (ClassKind::MACHINE_CLASS.resource().plural, Vec::new());
        for (name, writes_status) in used {
            match is_served(name) {
                // One kind of class is enough.
                false if is_class(name) && (has_a_class || name != current_class) => {}
                false => fail(format!(
                    "{name} is not served; install its CRD, or switch off the job that uses it"
                )),
                true if writes_status && !is_served(&format!("{name}/status")) => fail(format!(
                    "{name} has no status subresource; install a newer CRD"
                )),
                true => sound.push(name),
            }
        }
        if !sound.is_empty() {
            checks.push(Verdict::Ok.on("crd", version, format!("serves {}", sound.join(", "))));
        }
    }
    checks
}
