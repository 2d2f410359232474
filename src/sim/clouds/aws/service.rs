//! The gateway: reads a request, checks who sent it, picks the action and writes the reply.

use std::sync::Arc;

use async_trait::async_trait;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, StatusCode};
use parking_lot::Mutex;

use super::balancers::Balancers;
use super::defaults::{ACCOUNT, KEY_ID, KEY_SECRET};
use super::describe::{self, Terminated};
use super::hosts::Hosts;
use super::identity::{AccessKey, Keys};
use super::options::Options;
use super::request::{Answer, Context, Form, refuse};
use super::run;
use super::signature::Claim;
use super::tokens::Tokens;
use super::xml::{node, text};
use super::{change, metadata, permissions};
use crate::sim::simulator::{
    Call, CloudService, Core, Dialect, Handler, Refusal, Request, Response, Settings, Store,
};

const EC2: &str = "2016-11-15";
const BALANCERS: &str = "2015-12-01";
const CLASSIC_BALANCERS: &str = "2012-06-01";
const STS: &str = "2011-06-15";

pub struct Service {
    pub core: Core,
    /// Never held while taking the core's lock.
    pub state: Mutex<State>,
}

#[derive(Default)]
pub struct State {
    pub options: Options,
    pub keys: Keys,
    pub hosts: Hosts,
    pub balancers: Balancers,
    tokens: Tokens,
    /// The store adds to it, also in the middle of an action.
    terminated: Arc<Mutex<Terminated>>,
}

impl CloudService for Service {
    fn new(settings: Settings) -> Self {
        let dialect = Dialect {
            throttled: Refusal::throttling(503, "RequestLimitExceeded"),
            unavailable: Refusal::new(503, "Unavailable", "The service is unavailable."),
        };
        let (core, mut state) = (
            Core::new(settings, dialect).with_quotas(permissions::quotas()),
            State::default(),
        );
        state.keys.add(AccessKey::new(KEY_ID, KEY_SECRET, ACCOUNT));
        let terminated = state.terminated.clone();
        core.on_change(move |change| {
            if let (Some(vm), None) = (&change.old, &change.new) {
                terminated.lock().add(vm.clone());
            }
        });
        Self {
            core,
            state: Mutex::new(state),
        }
    }

    fn core(&self) -> &Core {
        &self.core
    }
}

impl Service {
    /// The metadata services as the VM with this ID sees them.
    pub async fn metadata(&self, request: &Request, id: &str) -> Option<Response> {
        let issue_key = || {
            let state = &mut *self.state.lock();
            state.keys.issue(ACCOUNT, &state.options)
        };
        metadata::serve(&self.core, request, id, issue_key).await
    }
}

#[async_trait]
impl Handler for Service {
    async fn handle(&self, request: Request) -> Option<Response> {
        if request.uri().path() != "/" {
            return self.metadata(&request, "").await;
        }
        let (form, claim) = (Form::of(&request), Claim::read(&request));
        let [action, version] =
            ["Action", "Version"].map(|name| form.get(name).unwrap_or_default());
        let service = match version {
            STS => "sts",
            BALANCERS | CLASSIC_BALANCERS => "elasticloadbalancing",
            _ => "ec2",
        };
        let caller = self
            .state
            .lock()
            .keys
            .authenticate(&request, claim.as_ref(), service);
        let (key, account) = caller
            .as_ref()
            .map_or(("", ""), |key| (&key.id, &key.account));
        let region = claim.as_ref().map_or("", |it| it.region);
        let asked = form
            .number("MaxCount")
            .ok()
            .flatten()
            .filter(|_| form.get("DryRun") != Some("true"));
        let call = Call {
            key: key.into(),
            vms: asked.unwrap_or(form.list("InstanceId", "").len()),
            ..Call::new(action, account, region, Arc::new(form.to_json()))
        };
        let held = self.core.permissions();
        let work = |store: &mut Store| {
            let state = &mut *self.state.lock();
            if (version, action) == (STS, "AssumeRoleWithWebIdentity") {
                return state.keys.assume_role(&form, &state.options);
            }
            caller.as_ref().map_err(Refusal::clone)?;
            permissions::check(&held, service, action, &form)?;
            state.act([version, action], [account, region], &form, store)
        };
        Some(reply(service, action, self.core.call(call, work).await?))
    }
}

impl State {
    fn act(
        &mut self,
        what: [&str; 2],
        [account, region]: [&str; 2],
        form: &Form,
        store: &mut Store,
    ) -> Answer {
        let context = &Context {
            account,
            region,
            form,
            options: &self.options,
        };
        match what {
            [STS, "GetCallerIdentity"] => {
                Ok(text("Account", account)
                    + &text("Arn", format!("arn:aws:iam::{account}:user/sim")))
            }
            [EC2, "RunInstances"] => {
                let (reply, has_launched) =
                    run::run_instances(context, store, &mut self.tokens, &self.hosts)?;
                self.options.doomed = self.options.doomed.saturating_sub(has_launched.into());
                Ok(reply)
            }
            [EC2, "DescribeInstances"] => {
                describe::describe_instances(context, store, &self.terminated.lock())
            }
            [EC2, "TerminateInstances"] => change::terminate_instances(context, store, |id| {
                self.terminated
                    .lock()
                    .get(id)
                    .is_some_and(|vm| context.owns(vm))
            }),
            [EC2, "CreateTags"] => change::create_tags(context, store, &self.terminated.lock()),
            [EC2, "ModifyNetworkInterfaceAttribute"] => change::modify_interface(context, store),
            [EC2, "AssignIpv6Addresses"] => change::assign_ipv6(context, store),
            [EC2, "AllocateHosts"] => self.hosts.allocate(context),
            [EC2, "DescribeHosts"] => self.hosts.describe(context),
            [EC2, "ReleaseHosts"] => self.hosts.release(context, store),
            [EC2, "DescribeImages"] => context.describe_images(),
            [EC2, "DescribeSubnets"] => context.describe_subnets(),
            [EC2, "DescribeSecurityGroups"] => context.describe_security_groups(),
            [EC2, "DescribeAvailabilityZones"] => context.describe_zones(),
            [EC2, "DescribeVpcs"] => context.describe_vpcs(),
            [EC2, "DescribeDhcpOptions"] => context.describe_dhcp_options(),
            [EC2, "DescribeInstanceTypes"] => context.describe_instance_types(),
            [BALANCERS, "DescribeLoadBalancers"] => Balancers::describe_balancers(context),
            [BALANCERS, "DescribeTargetGroups"] => Balancers::describe_target_groups(context),
            [BALANCERS, "DescribeTargetHealth"] => self.balancers.describe_health(context, store),
            [BALANCERS, "RegisterTargets"] => self.balancers.register(context, store),
            [BALANCERS, "DeregisterTargets"] => self.balancers.deregister(context),
            [
                CLASSIC_BALANCERS,
                action @ ("DescribeLoadBalancers" | "RegisterInstancesWithLoadBalancer"),
            ] => self.balancers.classic(action, context, store),
            _ => refuse(
                "InvalidAction",
                "The action is not simulated for this version.",
            ),
        }
    }
}

fn reply(service: &str, action: &str, answer: Answer) -> Response {
    let id = uuid::Uuid::from_u128(fastrand::u128(..)).to_string();
    let (status, root, inner) = match answer {
        Ok(inner) if service == "ec2" => (
            200,
            format!("{action}Response"),
            text("requestId", &id) + &inner,
        ),
        Ok(inner) => {
            let metadata = node("ResponseMetadata", text("RequestId", &id));
            (
                200,
                format!("{action}Response"),
                node(&format!("{action}Result"), inner) + &metadata,
            )
        }
        Err(Refusal {
            status,
            code,
            message,
            throttled,
            ..
        }) => {
            let error = |code: &str| node("Error", text("Code", code) + &text("Message", &message));
            match service {
                "ec2" => (
                    status,
                    "Response".into(),
                    node("Errors", error(&code)) + &text("RequestID", &id),
                ),
                _ if throttled => (
                    400,
                    "ErrorResponse".into(),
                    error("Throttling") + &text("RequestId", &id),
                ),
                _ => (
                    status,
                    "ErrorResponse".into(),
                    error(&code) + &text("RequestId", &id),
                ),
            }
        }
    };
    let body = format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n{}",
        node(&root, inner)
    );
    let mut response = Response::new(body.into());
    *response.status_mut() = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_REQUEST);
    let headers = response.headers_mut();
    headers.insert(
        CONTENT_TYPE,
        HeaderValue::from_static("text/xml;charset=UTF-8"),
    );
    headers.extend(
        id.parse()
            .map(|id| (http::HeaderName::from_static("x-amzn-requestid"), id)),
    );
    response
}
