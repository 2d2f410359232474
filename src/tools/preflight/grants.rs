//! What the roles in an install's manifests will let its account do.

use k8s_openapi::api::authorization::v1::ResourceAttributes;
use k8s_openapi::api::rbac::v1::{
    ClusterRole, ClusterRoleBinding, PolicyRule, Role, RoleBinding, RoleRef, Subject,
};

use crate::model::ObjectKey;
use crate::tools::install::Install;

pub struct Grants {
    pub account: ObjectKey,
    /// Each with the namespace that it holds in, unless it holds in all.
    rules: Vec<(Option<String>, Vec<PolicyRule>)>,
}

impl Grants {
    /// A role that the manifests only name, such as a built-in one, is read from the cluster.
    pub async fn read(install: &Install, cluster: &kube::Client) -> Self {
        let (mut grants, named) = Self::stated(install);
        for (namespace, role) in named {
            let rules = match (role.kind.as_str(), &namespace) {
                ("Role", Some(namespace)) => {
                    let roles = kube::Api::<Role>::namespaced(cluster.clone(), namespace);
                    roles.get(&role.name).await.map(|it| it.rules)
                }
                _ => {
                    let roles = kube::Api::<ClusterRole>::all(cluster.clone());
                    roles.get(&role.name).await.map(|it| it.rules)
                }
            };
            grants
                .rules
                .extend(rules.ok().flatten().map(|rules| (namespace, rules)));
        }
        grants
    }

    /// Also returns the bound roles that the manifests lack.
    fn stated(install: &Install) -> (Self, Vec<(Option<String>, RoleRef)>) {
        let account = install.account.clone();
        let local = install.all::<RoleBinding>("RoleBinding").into_iter();
        let local = local.map(|it| {
            let namespace = it
                .metadata
                .namespace
                .unwrap_or(account.namespace.to_string());
            (Some(namespace), it.role_ref, it.subjects)
        });
        let global = install.all::<ClusterRoleBinding>("ClusterRoleBinding");
        let global = global
            .into_iter()
            .map(|it| (None, it.role_ref, it.subjects));
        let (roles, cluster_roles) = (
            install.all::<Role>("Role"),
            install.all::<ClusterRole>("ClusterRole"),
        );
        let (mut rules, mut named) = (Vec::new(), Vec::new());
        for (namespace, role, subjects) in local.chain(global) {
            if !subjects
                .iter()
                .flatten()
                .any(|it| names(it, namespace.as_deref(), &account))
            {
                continue;
            }
            let name = Some(&role.name);
            let stated = match role.kind.as_str() {
                "Role" => (roles.iter())
                    .filter(|it| {
                        it.metadata
                            .namespace
                            .as_deref()
                            .or(Some(&account.namespace))
                            == namespace.as_deref()
                    })
                    .find(|it| it.metadata.name.as_ref() == name)
                    .map(|it| &it.rules),
                _ => (cluster_roles.iter())
                    .find(|it| it.metadata.name.as_ref() == name)
                    .map(|it| &it.rules),
            };
            match stated {
                Some(stated) => rules.push((namespace, stated.clone().unwrap_or_default())),
                None => named.push((namespace, role)),
            }
        }
        (Self { account, rules }, named)
    }

    pub fn allow(&self, asked: &ResourceAttributes) -> bool {
        let part = |field: &Option<String>| field.clone().unwrap_or_default();
        let (name, subresource) = (part(&asked.name), part(&asked.subresource));
        let path = |resource: &str| match subresource.as_str() {
            "" => resource.to_owned(),
            subresource => format!("{resource}/{subresource}"),
        };
        let has = |list: &[String], word: &str| list.iter().any(|it| it == "*" || it == word);
        let allows = |rule: &PolicyRule| {
            let [groups, resources, names] =
                [&rule.api_groups, &rule.resources, &rule.resource_names]
                    .map(|list| list.as_deref().unwrap_or_default());
            has(&rule.verbs, &part(&asked.verb))
                && has(groups, &part(&asked.group))
                && (has(resources, &path(&part(&asked.resource))) || has(resources, &path("*")))
                && (names.is_empty() || names.contains(&name))
        };
        let here = self
            .rules
            .iter()
            .filter(|(only, _)| only.is_none() || *only == asked.namespace);
        here.flat_map(|(_, rules)| rules).any(allows)
    }
}

pub fn user(account: &ObjectKey) -> String {
    format!(
        "system:serviceaccount:{}:{}",
        account.namespace, account.name
    )
}

pub fn groups(account: &ObjectKey) -> Vec<String> {
    let own = format!("system:serviceaccounts:{}", account.namespace);
    vec![
        "system:authenticated".into(),
        "system:serviceaccounts".into(),
        own,
    ]
}

/// `namespace` is the binding's.
fn names(subject: &Subject, namespace: Option<&str>, account: &ObjectKey) -> bool {
    match subject.kind.as_str() {
        "User" => subject.name == user(account),
        "Group" => groups(account).contains(&subject.name),
        _ => {
            let namespace = subject.namespace.as_deref().or(namespace);
            subject.name == account.name && namespace == Some(&account.namespace)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MANIFESTS: &str = "
kind: List
items:
- {apiVersion: v1, kind: ServiceAccount, metadata: {name: drover, namespace: own}}
- apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRole
  metadata: {name: some}
  rules:
  - {apiGroups: [''], resources: [pods, '*/status'], verbs: [patch]}
  - {apiGroups: [''], resources: [secrets], resourceNames: [one], verbs: ['*']}
- apiVersion: rbac.authorization.k8s.io/v1
  kind: RoleBinding
  metadata: {name: ours, namespace: own}
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: some}
  subjects: [{kind: ServiceAccount, name: drover}]
- apiVersion: rbac.authorization.k8s.io/v1
  kind: RoleBinding
  metadata: {name: a-namesakes, namespace: other}
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: some}
  subjects: [{kind: ServiceAccount, name: drover}]
- apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRoleBinding
  metadata: {name: reviews}
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: built-in}
  subjects: [{kind: ServiceAccount, name: drover, namespace: own}]
";

    #[test]
    fn a_rule_holds_only_for_its_account_namespace_subresource_and_names() {
        let (grants, named) = Grants::stated(&Install::parse(MANIFESTS).unwrap());
        assert!(matches!(named.as_slice(), [(None, role)] if role.name == "built-in"));
        for (question, expected) in [
            (["patch", "pods", "", "own", ""], true),
            (["patch", "nodes", "status", "own", ""], true),
            (["get", "secrets", "", "own", "one"], true),
            (["patch", "pods", "eviction", "own", ""], false),
            (["patch", "nodes", "", "own", ""], false),
            (["list", "pods", "", "own", ""], false),
            (["patch", "pods", "", "other", ""], false),
            (["patch", "pods", "", "", ""], false),
            (["list", "secrets", "", "own", ""], false),
        ] {
            let [verb, resource, subresource, namespace, name] = question.map(|it| Some(it.into()));
            let asked = ResourceAttributes {
                verb,
                resource,
                subresource,
                namespace,
                name,
                ..Default::default()
            };
            assert_eq!(grants.allow(&asked), expected, "{question:?}");
        }
    }
}
