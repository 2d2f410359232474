//! Whose permissions are checked in one cluster, and how to ask for them.

use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec,
};
use k8s_openapi::api::core::v1::ServiceAccount;
use serde_json::json;
use tokio::time::timeout;

use super::check::{Check, Verdict};
use super::grants::{self, Grants};
use crate::k8s::KubeError;
use crate::tools::install::Install;
use crate::tools::session::{Session, service_account};

pub struct Account<'a> {
    session: &'a Session,
    in_target: bool,
    /// Of an account that is still to be made. Any other is the session's own user.
    planned: Option<Grants>,
}

impl<'a> Account<'a> {
    pub async fn new(session: &'a Session, in_target: bool, install: Option<&Install>) -> Self {
        let planned = match install {
            Some(install) => Some(Grants::read(install, session.kube_of(in_target)).await),
            None => None,
        };
        Self {
            session,
            in_target,
            planned,
        }
    }

    pub fn name(&self) -> String {
        let flags = &self.session.flags;
        let named = if self.in_target {
            &flags.target_user
        } else {
            &flags.user
        };
        match &self.planned {
            Some(grants) => grants::user(&grants.account),
            None => named.clone().unwrap_or("this user".into()),
        }
    }

    /// An access review is a question: the API server stores nothing.
    pub async fn may(&self, asked: ResourceAttributes) -> Result<bool, KubeError> {
        let Some(grants) = &self.planned else {
            return self
                .session
                .clients
                .cluster(self.in_target)
                .allows(json!(asked))
                .await;
        };
        if grants.allow(&asked) {
            return Ok(true);
        }
        // A binding may have been made ahead of the install.
        let spec = SubjectAccessReviewSpec {
            user: Some(grants::user(&grants.account)),
            groups: Some(grants::groups(&grants.account)),
            resource_attributes: Some(asked),
            ..Default::default()
        };
        let review = SubjectAccessReview {
            spec,
            ..Default::default()
        };
        let reviews = kube::Api::all(self.session.kube_of(self.in_target).clone());
        let (plain, patience) = (
            Default::default(),
            self.session.policy.timeouts.kubernetes_call,
        );
        let review = timeout(patience, reviews.create(&plain, &review)).await??;
        Ok(review.status.is_some_and(|it| it.allowed))
    }

    /// Whether it is an administrator, whose rights say nothing of drover's.
    pub async fn may_do_anything(&self) -> bool {
        let any = || Some("*".to_owned());
        let (verb, group, resource) = (any(), any(), any());
        let anything = ResourceAttributes {
            verb,
            group,
            resource,
            ..Default::default()
        };
        self.planned.is_none() && self.may(anything).await == Ok(true)
    }
}

/// Fails if `--as` names a ServiceAccount that is known not to exist.
pub async fn missing(session: &Session) -> Option<Check> {
    let user = session.flags.user.as_deref()?;
    let key = service_account(user)?;
    let accounts = kube::Api::<ServiceAccount>::namespaced(session.caller.clone(), &key.namespace);
    let found = timeout(
        session.policy.timeouts.kubernetes_call,
        accounts.get_opt(&key.name),
    )
    .await;
    let detail =
        "does not exist; before the install, give its manifests with --manifests in place of --as";
    matches!(found, Ok(Ok(None))).then(|| Verdict::Failed.on("rbac", user, detail))
}
