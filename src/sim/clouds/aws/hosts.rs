//! Dedicated hosts.

use std::collections::BTreeMap;

use super::filters::Filters;
use super::request::{Answer, Context, refuse};
use super::tokens::Tokens;
use super::xml::{items, node, text};
use crate::sim::simulator::{Refusal, Store};

#[derive(Default)]
pub struct Hosts {
    all: BTreeMap<String, Host>,
    tokens: Tokens,
}

struct Host {
    account: String,
    zone: String,
    token: String,
    is_released: bool,
}

impl Hosts {
    /// Those that are billed.
    pub fn held(&self) -> Vec<String> {
        let held = self.all.iter().filter(|(_, host)| !host.is_released);
        held.map(|(id, _)| id.clone()).collect()
    }

    pub fn add(&mut self, account: &str, zone: &str, token: &str) -> String {
        let (id, account, zone) = (
            format!("h-{:017x}", self.all.len() + 1),
            account.into(),
            zone.into(),
        );
        self.all.insert(
            id.clone(),
            Host {
                account,
                zone,
                token: token.into(),
                is_released: false,
            },
        );
        id
    }

    pub fn check(&self, context: &Context, id: &str, zone: &str) -> Result<(), Refusal> {
        match self
            .all
            .get(id)
            .filter(|it| it.account == context.account && it.zone == zone && !it.is_released)
        {
            Some(_) => Ok(()),
            None => refuse(
                "InvalidHostID.NotFound",
                format!("The host ID '{id}' does not exist"),
            ),
        }
    }

    pub fn allocate(&mut self, context: &Context) -> Answer {
        let (form, zone) = (context.form, context.form.require("AvailabilityZone")?);
        if context.check_type(form.require("InstanceType")?).is_err() {
            return refuse(
                "InvalidHostConfiguration",
                "The host configuration is not supported.",
            );
        }
        let ids = match self.tokens.recall(context, zone)? {
            Some(ids) => ids.to_vec(),
            None if context.options.all_sold_out => {
                return Err(Refusal::new(
                    500,
                    "InsufficientHostCapacity",
                    "There is no capacity for this host.",
                ));
            }
            None => {
                form.tags_for("dedicated-host")?;
                let token = form.get("ClientToken").unwrap_or_default();
                let ids = vec![self.add(context.account, zone, token)];
                self.tokens.remember(context, zone, ids.clone());
                ids
            }
        };
        Ok(items("hostIdSet", ids))
    }

    pub fn describe(&self, context: &Context) -> Answer {
        let filters = Filters::of(context.form, &["client-token"])?;
        let passes = |host: &Host| {
            filters
                .pass(|name| Vec::from_iter((name == "client-token").then(|| host.token.clone())))
        };
        let found = self
            .all
            .iter()
            .filter(|(_, host)| host.account == context.account && passes(host));
        let state = |host: &Host| {
            if host.is_released {
                "released"
            } else {
                "available"
            }
        };
        Ok(items(
            "hostSet",
            found.map(|(id, host)| text("hostId", id) + &text("state", state(host))),
        ))
    }

    /// The call succeeds, and lists the hosts that stay.
    pub fn release(&mut self, context: &Context, store: &Store) -> Answer {
        let (mut released, mut kept) = (Vec::new(), Vec::new());
        for id in context.form.list("HostId", "") {
            let code = match self
                .all
                .get_mut(id)
                .filter(|it| it.account == context.account && !it.is_released)
            {
                None => "Client.InvalidHostID.NotFound",
                Some(_)
                    if store
                        .iter()
                        .any(|vm| vm.parameter("Placement.HostId") == Some(id)) =>
                {
                    "Client.InvalidHost.Occupied"
                }
                Some(host) => {
                    host.is_released = true;
                    released.push(id.to_owned());
                    continue;
                }
            };
            let error = text("code", code) + &text("message", "The host cannot be released.");
            kept.push(node("error", error) + &text("resourceId", id));
        }
        Ok(items("successful", released) + &items("unsuccessful", kept))
    }
}
