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
use crate::manager;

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
    let found = clouds::check(session).await;
    let needed = manager::leases::of(session.choice.api(), session.config.policy.controllers);
    let names = Vec::from_iter(needed.iter().map(|lease| lease.name));
    let mut checks = access::check(session, leases_in.as_ref(), &names, &found.namespaces).await;
    if let Some(namespace) = &leases_in {
        let statuses = leases::read(session, namespace, &needed).await;
        for (lease, status) in needed.iter().zip(statuses) {
            let known = lease.cloud.zip(found.used.as_ref());
            let is_unused = known.is_some_and(|(cloud, used)| !used.contains(&cloud));
            checks.push(check_lease(status, is_unused));
        }
    } else {
        let detail = "is off, so nothing keeps drover and another controller from both acting";
        checks.push(Verdict::Warning.on("lease", "leader election", detail));
    }
    checks.extend(found.checks);
    let ready = checks.iter().all(|check| check.result != Verdict::Failed);
    Ok(Preflight { ready, checks })
}

fn check_lease(LeaseStatus { lease, holder, .. }: LeaseStatus, is_unused: bool) -> Check {
    let (verdict, sequel) = match holder {
        Holder::Unreadable(_) => (Verdict::Failed, ""),
        Holder::Foreign(_) if is_unused => (Verdict::Ok, "; its cloud is not in use"),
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_controller_is_in_the_way_only_of_a_cloud_in_use() {
        let verdict = |holder, is_unused| {
            let status = LeaseStatus {
                lease: "ns/leader".into(),
                holder,
                renewed: None,
            };
            check_lease(status, is_unused).result
        };
        assert!(verdict(Holder::Foreign("go".into()), false) == Verdict::Warning);
        assert!(verdict(Holder::Foreign("go".into()), true) == Verdict::Ok);
        // drover reads every cloud's Lease before it starts.
        assert!(verdict(Holder::Unreadable("forbidden".into()), true) == Verdict::Failed);
    }
}
