//! Answers each [`Call`] with ECS's actions.

use async_trait::async_trait;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::client::{Client, INSTANCES_PER_PAGE};
use super::codes::BAD_CREDENTIALS;
use super::credentials::Source;
use super::errors::{classify, is_denial, lacks, scrub, spare_the_spec};
use super::gateway::Gateway;
use super::product::Product;
use super::wire::{Done, EcsInstance, Identity, InstanceSize, InstanceType, Page, StopResult};
use super::{auth, launch, resolve};
use crate::cloud::credential_cache::CredentialCache;
use crate::cloud::denials::Denials;
use crate::cloud::errors::{fits, invalid, unreadable};
use crate::cloud::fields::Key;
use crate::cloud::form::{Parameters, tag_list};
use crate::cloud::transport::{Sender, Transport};
use crate::cloud::{Driver, DriverContext, RatePermit, own_spec};
use crate::model::{
    Account, Call, Change, CloudError, CloudResult, Cost, ErrorClass, Instance, InstanceId, Launch,
    LaunchSpec, NAME_TAG, Naming, Owner, Reply, Scope, Tags, Text, Verb,
};
use crate::providers::alibaba::spec::UID_TAG;

const DESCRIBE: &str = "DescribeInstances";

pub struct Ecs {
    region: Text,
    transport: Transport,
    source: Source,
    keys: CredentialCache<Key>,
    denials: Denials,
}

impl Ecs {
    pub fn connect(scope: &Scope, context: DriverContext) -> CloudResult<Self> {
        // A region that has no address is refused before any call.
        Product::Ecs.url(&scope.place.location, &context.settings)?;
        Ok(Self {
            region: scope.place.location.clone(),
            source: Source::read(scope.credentials.as_deref(), &context)?,
            transport: Transport::new(context),
            keys: CredentialCache::new(auth::RENEW_BEFORE),
            denials: Denials::new(is_denial),
        })
    }

    fn client<'a>(&'a self, permit: &'a dyn RatePermit) -> Client<'a> {
        let (transport, region) = (&self.transport, &self.region);
        let sender = Sender { transport, permit };
        Client {
            gateway: Gateway { sender, region },
            source: &self.source,
            keys: &self.keys,
            denials: &self.denials,
        }
    }
}

#[async_trait]
impl Driver for Ecs {
    fn cost(&self, verb: Verb) -> Cost {
        let (action, batch) = match verb {
            Verb::Identify => (Some("GetCallerIdentity"), 1),
            Verb::List | Verb::Find => (Some(DESCRIBE), INSTANCES_PER_PAGE),
            Verb::Search => (Some(DESCRIBE), 1),
            Verb::Create => (Some("RunInstances"), 1),
            Verb::Stop => (Some("StopInstances"), 100),
            Verb::Delete => (Some("DeleteInstances"), 100),
            Verb::Tag => (Some("TagResources"), 50),
            Verb::Measure => (Some("DescribeInstanceTypes"), 1),
            _ => (None, 1),
        };
        Cost { action, batch }
    }

    async fn call(&self, call: &Call, permit: &dyn RatePermit) -> CloudResult<Reply> {
        let ecs = &self.client(permit);
        match call {
            Call::Identify => identify(ecs).await,
            Call::List(cursor) => list(ecs, cursor.clone()).await.map_err(spare_the_spec),
            Call::Find(ids) => {
                let batches = ids.chunks(INSTANCES_PER_PAGE);
                let filters = batches.map(|ids| json!({"InstanceIds": json!(ids).to_string()}));
                find(ecs, filters.collect()).await.map_err(spare_the_spec)
            }
            Call::Search(owners) => find(ecs, owners.iter().map(named).collect())
                .await
                .map_err(spare_the_spec),
            Call::Resolve(spec) => {
                let resolved = resolve::spec(ecs, own_spec(spec)?).await;
                let resolved = resolved.map_err(CloudError::harmless)?;
                Ok(Reply::Resolved(LaunchSpec::new(resolved).into()))
            }
            Call::Create(launch, spec) => create(ecs, launch, spec).await,
            Call::Change(what, ids) => change(ecs, what, ids).await.map_err(spare_the_spec),
            Call::Measure(instance_type) => measure(ecs, instance_type).await,
            Call::CreateBatch(..) | Call::Follow(_) => Err(unsupported()),
        }
    }

    async fn dry_run(
        &self,
        launch: &Launch,
        spec: &LaunchSpec,
        permit: &dyn RatePermit,
    ) -> CloudResult<()> {
        let dry = launch::parameters(launch, own_spec(spec)?)?.with(json!({"DryRun": true}));
        let _: IgnoredAny = self.client(permit).send("RunInstances", dry).await?;
        Ok(())
    }
}

async fn identify(ecs: &Client<'_>) -> CloudResult<Reply> {
    // Apart, so that a role that cannot be assumed is not taken for a refused action.
    ecs.key().await?;
    let id = match ecs.send("GetCallerIdentity", json!({})).await {
        Ok(Identity { account_id }) => account_id,
        // Machines store the answer, and would take the account's ID for a stranger's later on.
        Err(error) if is_out_of_reach(&error) => ecs.source.principal().into(),
        Err(error) => Err(error)?,
    };
    let region = ecs.gateway.region.clone();
    Ok(Reply::Account(Account { id, region }))
}

/// Whether these credentials will never learn their account.
fn is_out_of_reach(error: &CloudError) -> bool {
    let is_denied = error.class == ErrorClass::Auth && !fits(BAD_CREDENTIALS, &error.code);
    is_denied || error.code == "InvalidAction.NotFound"
}

/// It has no tag filter, as those hold only up to 1,000 matches.
async fn list(ecs: &Client<'_>, cursor: Option<String>) -> CloudResult<Reply> {
    let is_first = cursor.is_none();
    let page = ecs.page::<EcsInstance>(DESCRIBE, Parameters::default(), cursor);
    let (listed, next_page) = page.await?;
    if listed.is_empty() && is_first {
        ecs.check_permission(DESCRIBE).await?;
    }
    let found = listed.into_iter().map(Instance::from).collect();
    Ok(Reply::Instances { found, next_page })
}

/// Every VM that passes one of the filters.
async fn find(ecs: &Client<'_>, filters: Vec<Value>) -> CloudResult<Reply> {
    let mut found = Vec::new();
    for filter in filters {
        let listed: Vec<EcsInstance> = ecs.all(DESCRIBE, filter).await?;
        found.extend(listed.into_iter().map(Instance::from));
    }
    if found.is_empty() {
        ecs.check_permission(DESCRIBE).await?;
    }
    Ok(Reply::complete(found))
}

/// The filter for the VMs that answer to an owner.
fn named(owner: &Owner) -> Value {
    let mut tags = Tags::clone(&owner.marks);
    match owner.naming {
        _ if tags.is_empty() => tags.insert(UID_TAG.into(), owner.uid.clone()),
        Naming::NameTag => tags.insert(NAME_TAG.into(), owner.name.clone()),
        Naming::InstanceName => return json!({"InstanceName": owner.name}),
    };
    json!({"Tag": tag_list(&tags)})
}

async fn create(ecs: &Client<'_>, launch: &Launch, spec: &LaunchSpec) -> CloudResult<Reply> {
    let parameters = launch::parameters(launch, own_spec(spec)?)?;
    let launched: Page<InstanceId> = ecs.send("RunInstances", parameters).await?;
    let mut ids = launched.list.items.into_iter();
    let created = ids.find(|id| !id.is_empty()).map(Reply::Created);
    created.ok_or_else(|| unreadable("names no new instance"))
}

/// Deleting and tagging have no result per VM: one bad member fails the call, and whether the
/// others were changed is not known.
async fn change(ecs: &Client<'_>, change: &Change, ids: &[InstanceId]) -> CloudResult<Reply> {
    let (action, parameters) = match change {
        Change::Stop => return stop(ecs, ids).await,
        Change::Delete => ("DeleteInstances", json!({"InstanceId": ids, "Force": true})),
        Change::Tag(tags) => (
            "TagResources",
            json!({"ResourceType": "instance", "ResourceId": ids, "Tag": tag_list(tags)}),
        ),
        _ => return Err(unsupported()),
    };
    ecs.send::<Done>(action, parameters).await?;
    Ok(Reply::CHANGED)
}

async fn stop(ecs: &Client<'_>, ids: &[InstanceId]) -> CloudResult<Reply> {
    let parameters = json!({"InstanceId": ids, "BatchOptimization": "SuccessFirst"});
    let stopped: Page<StopResult> = ecs.send("StopInstances", parameters).await?;
    let results = stopped.list.items;
    let refusal = |id: &InstanceId| {
        let Some(result) = results.iter().find(|result| result.instance_id == *id) else {
            return Some(unreadable("does not say whether the instance is stopping"));
        };
        let code = result.code.as_deref();
        let code = code.filter(|code| !matches!(*code, "" | "200"))?;
        let message = scrub(code, result.message.as_deref().unwrap_or_default(), []);
        let error = CloudError::new(classify(code, false, None), code, message);
        Some(spare_the_spec(error))
    };
    let refused = Vec::from_iter(ids.iter().filter_map(|id| Some((id.clone(), refusal(id)?))));
    Ok(Reply::Changed { refused })
}

async fn measure(ecs: &Client<'_>, name: &Text) -> CloudResult<Reply> {
    let action = "DescribeInstanceTypes";
    let asked = ecs.send::<Page<InstanceType>>(action, json!({"InstanceTypes": [name]}));
    let Some(page) = ecs.if_permitted(action, asked).await? else {
        return measure_a_vm(ecs, name).await;
    };
    let mut types = page.list.items.into_iter();
    let Some(found) = types.find(|one| one.instance_type_id == *name) else {
        let message = format!("ECS has no instance type {name:?}");
        return Err(invalid("InvalidInstanceType.NotFound", message));
    };
    Ok(Reply::Capacity(found.into()))
}

/// OpenShift's credentials may not read instance types, but each VM states its own size.
async fn measure_a_vm(ecs: &Client<'_>, name: &Text) -> CloudResult<Reply> {
    let parameters = json!({"InstanceType": name, "MaxResults": 10});
    let page: Page<InstanceSize> = ecs.send(DESCRIBE, parameters).await?;
    let mut vms = page.list.items.into_iter();
    let problem = "no VM of this type is in sight to show its size";
    let found = vms.find(|vm| vm.instance_type == *name);
    let found = found.ok_or_else(|| lacks("ecs:DescribeInstanceTypes", problem))?;
    Ok(Reply::Capacity(found.into()))
}

fn unsupported() -> CloudError {
    let message = "ECS has no such call";
    CloudError::new(ErrorClass::Unrecognised, "Unsupported", message)
}
