//! `drover preflight`: whether drover could take over here. It changes nothing.

mod access;
mod account;
mod check;
mod clouds;
mod control;
mod grants;
mod limits;

use serde::Serialize;

use self::account::Account;
use self::check::{Check, Verdict};
use super::error::ToolError;
use super::install::Install;
use super::leases::{self, Holder};
use super::report::{Report, counted, table};
use super::session::Session;
use crate::api::cluster_api::{Infra, Provider};
use crate::api::{Api, Target};
use crate::manager;

#[derive(Serialize)]
pub struct Preflight {
    ready: bool,
    /// As the settings have it.
    hold: Vec<&'static str>,
    checks: Vec<Check>,
}

/// `installs` are what is still to be applied: where the Machines are, and where the Nodes are.
pub async fn preflight(
    session: &Session,
    installs: [Option<&Install>; 2],
) -> Result<Preflight, ToolError> {
    session.require_one_cluster()?;
    let checks = match account::missing(session).await {
        Some(failure) => vec![failure],
        None => check_all(session, installs).await?,
    };
    Ok(Preflight {
        ready: checks.iter().all(|check| check.result != Verdict::Failed),
        hold: control::holds(session.policy.hold),
        checks,
    })
}

async fn check_all(
    session: &Session,
    [install, in_target]: [Option<&Install>; 2],
) -> Result<Vec<Check>, ToolError> {
    let leases_in = match session.config.leader_election.enabled {
        true => Some(leases::namespace(session, session.namespace.as_ref()).await?),
        false => None,
    };
    let found = clouds::check(session).await;
    let needed = manager::leases::of(session.choice.api(), session.config.policy.controllers);
    let names = Vec::from_iter(needed.iter().map(|lease| lease.name));
    let mut accounts = vec![Account::new(session, false, install).await];
    if let Target::Apart(_) = session.policy.gardener.target {
        accounts.push(Account::new(session, true, in_target).await);
    }
    let mut checks = access::check(
        session,
        &accounts,
        leases_in.as_ref(),
        &names,
        &found.namespaces,
        &found.ca_config_maps,
    )
    .await;
    let (hold, mut has_rival) = (session.policy.hold, false);
    if let Some(namespace) = &leases_in {
        let statuses = leases::read(session, namespace, &needed).await;
        if session.choice.api() == Api::ClusterApi {
            let drover_leads = statuses
                .iter()
                .any(|it| matches!(it.holder, Holder::Drover(_)));
            let status = leases::read_one(session, namespace, Infra::FILTERED_LEASE).await;
            checks.extend(control::filtered(status, drover_leads));
        }
        for (lease, status) in needed.iter().zip(statuses) {
            let known = lease.cloud.zip(found.used.as_ref());
            let is_unused = known.is_some_and(|(cloud, used)| !used.contains(&cloud));
            has_rival |= !is_unused && matches!(status.holder, Holder::Foreign(_));
            checks.push(control::lease(
                status,
                session.choice.api(),
                is_unused,
                hold,
            ));
        }
    } else {
        let detail = "is off, so nothing keeps drover and another controller from both acting";
        checks.push(Verdict::Warning.on("lease", "leader election", detail));
    }
    checks.push(control::hold(&session.settings, hold, has_rival));
    checks.extend(found.checks);
    Ok(checks)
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
