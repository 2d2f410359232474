//! `drover preflight`: whether drover could take over here. It changes nothing.

mod access;
mod check;
mod clouds;

use serde::Serialize;

use self::check::{Check, Verdict};
use super::error::ToolError;
use super::leases::{self, Holder, LeaseStatus};
use super::report::{Report, counted, table};
use super::session::Session;

#[derive(Serialize)]
pub struct Preflight {
    ready: bool,
    checks: Vec<Check>,
}

pub async fn preflight(session: &Session) -> Result<Preflight, ToolError> {
    session.require_one_cluster()?;
    let leases_in = match session.config.leader_election.enabled {
        true => Some(leases::namespace(session, session.namespace.as_ref()).await?),
        false => None,
    };
    let (in_clouds, referred) = clouds::check(session).await;
    let names = leases::names(session, session.config.policy.controllers);
    let mut checks = access::check(session, leases_in.as_ref(), &names, &referred).await;
    if let Some(namespace) = &leases_in {
        let found = leases::read(session, namespace, &names).await;
        checks.extend(found.into_iter().map(check_lease));
    } else {
        let detail = "is off, so nothing keeps drover and another controller from both acting";
        checks.push(Verdict::Warning.on("lease", "leader election", detail));
    }
    checks.extend(in_clouds);
    let ready = checks.iter().all(|check| check.result != Verdict::Failed);
    Ok(Preflight { ready, checks })
}

fn check_lease(LeaseStatus { lease, holder, .. }: LeaseStatus) -> Check {
    let (verdict, sequel) = match holder {
        Holder::Unreadable(_) => (Verdict::Failed, ""),
        Holder::Foreign(_) => (Verdict::Warning, "; drover stands by until that stops"),
        _ => (Verdict::Ok, ""),
    };
    verdict.on("lease", lease, format!("{holder}{sequel}"))
}

impl Report for Preflight {
    fn lines(&self) -> Vec<String> {
        let count = |verdict| self.checks.iter().filter(|it| it.result == verdict).count();
        let rows = self.checks.iter().map(Check::row);
        let mut lines = table(["RESULT", "CHECK", "SUBJECT", "DETAIL"], rows);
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
