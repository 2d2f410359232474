//! `drover preflight`: whether drover could take over here. It changes nothing.

mod access;
mod clouds;

use serde::Serialize;

use super::leases::{self, Holder, Tenure};
use super::session::{Session, ToolError};
use super::{Report, counted, table};
use crate::model::Text;

#[derive(Serialize)]
pub struct Preflight {
    ready: bool,
    checks: Vec<Check>,
}

#[derive(Serialize)]
struct Check {
    result: Verdict,
    /// `crd`, `rbac`, `lease`, `secret`, `cloud` or `template`.
    check: &'static str,
    subject: String,
    detail: String,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Verdict {
    Ok,
    /// Worth knowing, or not checked, and no reason to stop.
    Warning,
    Failed,
}

impl Verdict {
    fn on(self, check: &'static str, subject: impl ToString, detail: impl ToString) -> Check {
        Check {
            result: self,
            check,
            subject: subject.to_string(),
            detail: detail.to_string(),
        }
    }
}

pub async fn preflight(session: &Session) -> Result<Preflight, ToolError> {
    session.require_one_cluster()?;
    let leases_in = match session.config.leader_election.enabled {
        true => Some(
            leases::namespace(session, session.namespace.as_ref())
                .await
                .map_err(ToolError::Failed)?,
        ),
        false => None,
    };
    let (in_clouds, referred) = clouds::check(session).await;
    let mut checks = access::check(session, leases_in.as_ref(), &referred).await;
    checks.extend(tenures(session, leases_in.as_ref()).await);
    checks.extend(in_clouds);
    Ok(Preflight {
        ready: checks.iter().all(|check| check.result != Verdict::Failed),
        checks,
    })
}

async fn tenures(session: &Session, namespace: Option<&Text>) -> Vec<Check> {
    let Some(namespace) = namespace else {
        let detail = "is off, so nothing keeps drover and another controller from both acting";
        return vec![Verdict::Warning.on("lease", "leader election", detail)];
    };
    let check = |Tenure { lease, holder, .. }| match &holder {
        Holder::Unreadable(_) => Verdict::Failed.on("lease", lease, holder),
        Holder::Foreign(_) => Verdict::Warning.on(
            "lease",
            lease,
            format!("{holder}; drover stands by until that stops"),
        ),
        _ => Verdict::Ok.on("lease", lease, holder),
    };
    let found = leases::read(session, namespace, session.config.policy.controllers).await;
    found.into_iter().map(check).collect()
}

impl Report for Preflight {
    fn lines(&self) -> Vec<String> {
        let row = |it: &Check| {
            let result = match it.result {
                Verdict::Ok => "ok",
                Verdict::Warning => "warning",
                Verdict::Failed => "FAILED",
            };
            [result, it.check, &it.subject, &it.detail].map(str::to_owned)
        };
        let count = |verdict| self.checks.iter().filter(|it| it.result == verdict).count();
        let mut lines = table(
            ["RESULT", "CHECK", "SUBJECT", "DETAIL"],
            self.checks.iter().map(row),
        );
        lines.push(format!(
            "{}: {} passed, {}, {} failed",
            if self.ready { "Ready" } else { "Not ready" },
            count(Verdict::Ok),
            counted(count(Verdict::Warning), "warning"),
            count(Verdict::Failed),
        ));
        lines
    }

    fn is_clean(&self) -> bool {
        self.ready
    }
}
