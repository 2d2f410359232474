//! The gateway: reads a request, checks who sent it, picks the action and writes the reply.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::context::Context;
use super::identity::{Keys, caller_identity};
use super::parameters::{Answer, Parameters, header, invalid};
use super::signature::Claim;
use super::{
    ACCOUNT, AccessKey, KEY_ID, KEY_SECRET, Options, catalog, change, describe, metadata,
    permissions, run,
};
use crate::sim::simulator::{
    Call, CloudService, Core, Dialect, Handler, Permissions, Refusal, Request, Response, Settings,
    Store, json_text_response,
};

/// The parameters of HMAC-SHA1 that differ between tries of the same call.
const SIGNING: [&str; 5] = [
    "AccessKeyId",
    "SecurityToken",
    "Signature",
    "SignatureNonce",
    "Timestamp",
];

pub struct Service {
    pub core: Core,
    /// Never held while taking the core's lock.
    pub state: Mutex<State>,
}

#[derive(Default)]
pub struct State {
    pub options: Options,
    pub keys: Keys,
    /// By account and client token: a digest of the first call, and its answer. ECS does not say
    /// for how long, so it is for ever, and the ID of a deleted instance comes back.
    tokens: BTreeMap<(String, String), (u64, Answer)>,
}

impl CloudService for Service {
    fn new(settings: Settings) -> Self {
        let dialect = Dialect {
            throttled: Refusal::throttling(400, "Throttling.User"),
            unavailable: Refusal::new(503, "ServiceUnavailable", "The service is unavailable."),
        };
        let mut state = State::default();
        state.keys.add(AccessKey::new(KEY_ID, KEY_SECRET, ACCOUNT));
        Self {
            core: Core::new(settings, dialect),
            state: Mutex::new(state),
        }
    }

    fn core(&self) -> &Core {
        &self.core
    }
}

impl Service {
    /// The metadata service as the VM with this ID sees it.
    pub async fn metadata(&self, request: &Request, id: &str) -> Option<Response> {
        let issue_key = |lifetime| {
            let state = &mut *self.state.lock();
            state.keys.issue(ACCOUNT, lifetime, &state.options)
        };
        metadata::serve(&self.core, request, id, issue_key).await
    }

    fn authenticate(
        &self,
        request: &Request,
        parameters: &Parameters,
    ) -> Result<AccessKey, Refusal> {
        let claim = Claim::read(request, parameters)?;
        let state = &mut *self.state.lock();
        state.keys.authenticate(&claim, &state.options)
    }
}

#[async_trait]
impl Handler for Service {
    async fn handle(&self, request: Request) -> Option<Response> {
        if request.uri().path().starts_with("/latest/") {
            return self.metadata(&request, "").await;
        }
        let mut parameters = Parameters::of(&request);
        let has = |name, text| header(&request, name).is_some_and(|value| value.contains(text));
        let format = parameters.get("Format").unwrap_or_default();
        if !has("accept", "application/json") && !format.eq_ignore_ascii_case("json") {
            return Some(xml_not_simulated());
        }
        let caller = self.authenticate(&request, &parameters);
        parameters
            .0
            .retain(|name, _| !SIGNING.contains(&name.as_str()));
        let either = |name, parameter| {
            header(&request, name)
                .or(parameters.get(parameter))
                .unwrap_or_default()
        };
        let (action, version) = (
            either("x-acs-action", "Action"),
            either("x-acs-version", "Version"),
        );

        let (key, account) = caller
            .as_ref()
            .map_or(("", ""), |key| (&key.id, &key.account));
        let region = parameters.get("RegionId").unwrap_or_default();
        let call = Call {
            key: key.into(),
            ..Call::new(action, account, region, Arc::new(parameters.to_json()))
        };
        let held = match &caller {
            Ok(key) if key.permitted => self.core.permissions(),
            _ => Permissions::only(""),
        };
        let work = |store: &mut Store| {
            if request.uri().path() != "/" || version != version_of(action) {
                return Err(Refusal::new(
                    400,
                    "InvalidVersion",
                    "Wrong path or version for the action.",
                ));
            }
            self.state
                .lock()
                .act(action, &caller, &held, &parameters, store)
        };
        Some(reply(self.core.call(call, work).await?))
    }
}

impl State {
    fn act(
        &mut self,
        action: &str,
        caller: &Result<AccessKey, Refusal>,
        held: &Permissions,
        parameters: &Parameters,
        store: &mut Store,
    ) -> Answer {
        if action == "AssumeRoleWithOIDC" {
            return self.keys.assume_role_with_oidc(parameters, &self.options);
        }
        let caller = caller.as_ref().map_err(Refusal::clone)?;
        match (action, permissions::check(held, action, parameters)) {
            ("GetCallerIdentity", _) => Ok(caller_identity(caller)),
            ("AssumeRole", _) => self.keys.assume_role(parameters, &self.options),
            ("DescribeInstances", Err(_)) if !parameters.flag("DryRun") => Ok(describe::nothing()),
            (_, Err(refusal)) => Err(refusal),
            ("ListResourceGroups", _) => self
                .options
                .catalog
                .list_resource_groups(&caller.account, parameters),
            ("DescribeInstanceTypes", _) => Ok(catalog::describe_instance_types(parameters)),
            _ => self.once_per_token(action, &caller.account, parameters, store),
        }
    }

    fn once_per_token(
        &mut self,
        action: &str,
        account: &str,
        parameters: &Parameters,
        store: &mut Store,
    ) -> Answer {
        let region = parameters.require("RegionId")?;
        let context = Context {
            account,
            region,
            parameters,
            options: &self.options,
        };
        let Some(token) = parameters.get("ClientToken") else {
            return act_in_region(action, &context, store);
        };
        if token.len() > 64 || !token.is_ascii() {
            return Err(invalid("ClientToken", "takes at most 64 ASCII characters"));
        }
        let mut hasher = DefaultHasher::new();
        (action, &parameters.0).hash(&mut hasher);
        let (key, digest) = ((account.to_owned(), token.to_owned()), hasher.finish());
        let is_sold_out = (parameters.get("InstanceType"))
            .is_some_and(|name| self.options.sold_out.iter().any(|it| it == name));
        match self
            .tokens
            .get(&key)
            .filter(|_| !self.options.forget_tokens)
        {
            // Nothing says that ECS looks at the token before its stock.
            Some(_) if self.options.all_sold_out || is_sold_out => {
                act_in_region(action, &context, store)
            }
            Some((first, answer)) if *first == digest => answer.clone(),
            Some(_) => Err(Refusal::new(
                400,
                "IdempotentParameterMismatch",
                "The token was used with other parameters.",
            )),
            None => {
                let answer = act_in_region(action, &context, store);
                // A stock-out spends the token too.
                if answer
                    .as_ref()
                    .err()
                    .is_none_or(|refusal| refusal.code == run::NO_STOCK)
                {
                    self.tokens.insert(key, (digest, answer.clone()));
                }
                answer
            }
        }
    }
}

/// Whether `request` calls one of these actions.
pub fn calls(request: &Request, actions: &[&str]) -> bool {
    match header(request, "x-acs-action") {
        Some(action) => actions.contains(&action),
        None => (Parameters::of(request).get("Action")).is_some_and(|it| actions.contains(&it)),
    }
}

fn act_in_region(action: &str, context: &Context, store: &mut Store) -> Answer {
    let catalog = &context.options.catalog;
    match action {
        "RunInstances" => run::run_instances(context, store),
        "DescribeInstances" => describe::describe_instances(context, store),
        "StopInstances" => change::stop_instances(context, store),
        "DeleteInstances" => change::delete_instances(context, store),
        "TagResources" => change::tag_resources(context, store),
        "DescribeImages" => catalog.describe_images(context.parameters),
        "DescribeSecurityGroups" => catalog.describe_security_groups(context.parameters),
        "DescribeVSwitches" => catalog.describe_vswitches(context.region, context.parameters),
        _ => Err(Refusal::new(
            404,
            "InvalidAction.NotFound",
            "The action is not simulated.",
        )),
    }
}

fn version_of(action: &str) -> &'static str {
    match action {
        "GetCallerIdentity" | "AssumeRole" | "AssumeRoleWithOIDC" => "2015-04-01",
        "DescribeVSwitches" => "2016-04-28",
        "ListResourceGroups" => "2020-03-31",
        _ => "2014-05-26",
    }
}

fn reply(answer: Answer) -> Response {
    let (status, retry_after, body) = match answer {
        Ok(body) => (200, None, body),
        Err(Refusal {
            status,
            code,
            message,
            retry_after,
            ..
        }) => (
            status,
            retry_after,
            json!({"HostId": "simulator", "Code": code, "Message": message}),
        ),
    };
    let request_id = uuid::Uuid::from_u128(fastrand::u128(..))
        .to_string()
        .to_uppercase();
    let text = match body {
        Value::String(text) => text,
        body => serde_json::to_string(&body).unwrap_or_default(),
    };
    let fields = text.strip_prefix('{').unwrap_or("}");
    let comma = if fields == "}" { "" } else { "," };
    let text = format!(r#"{{"RequestId":"{request_id}"{comma}{fields}"#);
    let mut response = json_text_response(status, text);
    let headers = response.headers_mut();
    if let Ok(request_id) = request_id.parse() {
        headers.insert("x-acs-request-id", request_id);
    }
    if let Some(wait) = retry_after {
        let milliseconds = u64::try_from(wait.as_micros().div_ceil(1000)).unwrap_or(u64::MAX);
        headers.insert("x-acs-retry-after", milliseconds.into());
    }
    response
}

/// The real service answers in XML unless asked for JSON.
fn xml_not_simulated() -> Response {
    let body = "<Error><Code>InvalidFormat</Code><Message>Ask for JSON.</Message></Error>";
    let mut response = Response::new(body.into());
    *response.status_mut() = http::StatusCode::BAD_REQUEST;
    response
}
