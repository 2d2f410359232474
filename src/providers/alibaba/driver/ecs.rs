//! Answers each [`Call`] with ECS's actions.

use async_trait::async_trait;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::action::{
    DELETE_INSTANCES, DESCRIBE_INSTANCE_TYPES, DESCRIBE_INSTANCES, GET_CALLER_IDENTITY,
    RUN_INSTANCES, STOP_INSTANCES, TAG_RESOURCES,
};
use super::auth::Auth;
use super::errors::{
    blame_credentials, classify, harmless, invalid, is_passing, means_bad_credentials, scrub,
};
use super::gateway::Gateway;
use super::parameters::Parameters;
use super::wire::{Done, EcsInstance, Identity, InstanceType, Launched, Page, Stopped};
use super::{credentials, launch};
use crate::cloud::http::unreadable;
use crate::cloud::own_spec;
use crate::cloud::{Driver, DriverContext, RatePermit};
use crate::model::{
    Account, Action, Call, Change, CloudError, Cost, ErrorClass, Instance, InstanceId, Launch,
    LaunchSpec, NAME_TAG, Naming, Owner, Reply, Scope, Shared, Tags, Text, Verb,
};
use crate::providers::alibaba::spec::{Spec, UID_TAG};

const PAGE_SIZE: usize = 100;
/// Past this a look-up is taken to be going round in circles. The dispatcher bounds a sweep.
const MAX_LOOK_UP_PAGES: u32 = 20;

pub struct Ecs {
    region: Text,
    gateway: Gateway,
    auth: Auth,
}

impl Ecs {
    pub fn connect(scope: &Scope, context: &DriverContext) -> Result<Self, CloudError> {
        Ok(Self {
            region: scope.place.location.clone(),
            gateway: Gateway::new(&scope.place.location, context)?,
            auth: Auth::new(credentials::read(
                scope.credentials.as_deref(),
                &context.environment,
            )?),
        })
    }
}

#[async_trait]
impl Driver for Ecs {
    fn cost(&self, verb: Verb) -> Cost {
        let (action, batch) = match verb {
            Verb::Identify => (Some(GET_CALLER_IDENTITY), 1),
            Verb::List | Verb::Find => (Some(DESCRIBE_INSTANCES), PAGE_SIZE),
            Verb::Search => (Some(DESCRIBE_INSTANCES), 1),
            Verb::Create => (Some(RUN_INSTANCES), 1),
            Verb::Stop => (Some(STOP_INSTANCES), 100),
            Verb::Delete => (Some(DELETE_INSTANCES), 100),
            Verb::Tag => (Some(TAG_RESOURCES), 50),
            Verb::Measure => (Some(DESCRIBE_INSTANCE_TYPES), 1),
            Verb::Resolve | Verb::Join | Verb::Leave | Verb::Follow => (None, 1),
        };
        Cost { action, batch }
    }

    async fn call(&self, call: &Call, permit: &dyn RatePermit) -> Result<Reply, CloudError> {
        let caller = Caller { ecs: self, permit };
        match call {
            Call::Identify => caller.identify().await,
            Call::List(cursor) => caller.list(cursor.as_deref()).await.map_err(spare_the_spec),
            Call::Find(ids) => caller.find(ids).await.map_err(spare_the_spec),
            Call::Search(owner) => caller.search(owner).await.map_err(spare_the_spec),
            Call::Resolve(spec) => {
                let resolved = caller.resolve(own_spec(spec)?).await.map_err(harmless)?;
                Ok(Reply::Resolved(Shared::new(LaunchSpec::new(resolved))))
            }
            Call::Create(launch, spec) => caller.create(launch, own_spec(spec)?).await,
            Call::Change(change, ids) => caller.change(change, ids).await.map_err(spare_the_spec),
            Call::Measure(instance_type) => caller.measure(instance_type).await,
            Call::Follow(_) => Err(unsupported()),
        }
    }

    async fn dry_run(
        &self,
        launch: &Launch,
        spec: &LaunchSpec,
        permit: &dyn RatePermit,
    ) -> Result<(), CloudError> {
        let caller = Caller { ecs: self, permit };
        let dry =
            launch::parameters(caller.in_region(), launch, own_spec(spec)?)?.with("DryRun", true);
        caller
            .send::<IgnoredAny>(RUN_INSTANCES, &dry)
            .await
            .map(drop)
    }
}

/// The driver, for the length of one call.
pub(super) struct Caller<'a> {
    ecs: &'a Ecs,
    permit: &'a dyn RatePermit,
}

impl Caller<'_> {
    pub fn region(&self) -> &Text {
        &self.ecs.region
    }

    pub fn in_region(&self) -> Parameters {
        Parameters::default().with("RegionId", self.region())
    }

    pub async fn send<T: DeserializeOwned>(
        &self,
        action: Action,
        parameters: &Parameters,
    ) -> Result<T, CloudError> {
        let Ecs { gateway, auth, .. } = self.ecs;
        let key = auth.key(gateway, self.permit).await?;
        let mut result = gateway
            .call(action, parameters, Some(&key), self.permit)
            .await;
        if let Err(error) = &mut result {
            auth.note_refusal(&key, error);
        }
        result
    }

    /// ECS gives a caller without permission an empty list. Only a dry run tells the two apart.
    pub async fn check_permission(&self, action: Action) -> Result<(), CloudError> {
        let parameters = self.in_region().with("DryRun", true);
        let passed = self.send::<IgnoredAny>(action, &parameters).await;
        passed.map(drop).map_err(blame_credentials)
    }

    async fn identify(&self) -> Result<Reply, CloudError> {
        let Ecs {
            gateway,
            auth,
            region,
        } = self.ecs;
        // Apart, so that a role that cannot be assumed is not taken for a refused action.
        auth.key(gateway, self.permit).await?;
        let id = match self
            .send::<Identity>(GET_CALLER_IDENTITY, &Parameters::default())
            .await
        {
            Ok(identity) => identity.account_id,
            Err(error) if is_passing(&error) || means_bad_credentials(&error.code) => {
                return Err(error);
            }
            Err(_) => auth.principal().into(),
        };
        Ok(Reply::Account(Account {
            id,
            region: region.clone(),
        }))
    }

    /// It has no tag filter, as those hold only up to 1,000 matches.
    async fn list(&self, cursor: Option<&str>) -> Result<Reply, CloudError> {
        let (found, next_page) = self.page(self.in_region(), cursor).await?;
        if found.is_empty() && cursor.is_none() {
            self.check_permission(DESCRIBE_INSTANCES).await?;
        }
        Ok(Reply::Instances { found, next_page })
    }

    async fn find(&self, ids: &[InstanceId]) -> Result<Reply, CloudError> {
        let mut found = Vec::new();
        for ids in ids.chunks(PAGE_SIZE) {
            let filter = self.in_region().with("InstanceIds", serde_json::json!(ids));
            found.extend(self.every_page(filter).await?);
        }
        self.complete(found).await
    }

    async fn search(&self, owner: &Owner) -> Result<Reply, CloudError> {
        let filter = self.in_region();
        let filter = match owner.naming {
            _ if owner.marks.is_empty() => {
                filter.with_tags(&Tags::from([(UID_TAG.into(), owner.uid.clone())]))
            }
            Naming::InstanceName => filter.with("InstanceName", &owner.name),
            Naming::NameTag => {
                let mut tags = Tags::clone(&owner.marks);
                tags.insert(NAME_TAG.into(), owner.name.clone());
                filter.with_tags(&tags)
            }
        };
        self.complete(self.every_page(filter).await?).await
    }

    async fn complete(&self, found: Vec<Instance>) -> Result<Reply, CloudError> {
        if found.is_empty() {
            self.check_permission(DESCRIBE_INSTANCES).await?;
        }
        Ok(Reply::Instances {
            found,
            next_page: None,
        })
    }

    async fn every_page(&self, filter: Parameters) -> Result<Vec<Instance>, CloudError> {
        let (mut all, mut token) = (Vec::new(), None);
        for _ in 0..MAX_LOOK_UP_PAGES {
            let (found, next) = self.page(filter.clone(), token.as_deref()).await?;
            all.extend(found);
            if next.is_none() {
                return Ok(all);
            }
            token = next;
        }
        Err(endless())
    }

    async fn page(
        &self,
        filter: Parameters,
        token: Option<&str>,
    ) -> Result<(Vec<Instance>, Option<String>), CloudError> {
        let parameters = filter
            .with("MaxResults", PAGE_SIZE)
            .with_some("NextToken", token);
        let page: Page<EcsInstance> = self.send(DESCRIBE_INSTANCES, &parameters).await?;
        let next = page.next_token.filter(|next| !next.is_empty());
        if next.is_some() && next.as_deref() == token {
            return Err(endless());
        }
        Ok((
            page.list.items.into_iter().map(Instance::from).collect(),
            next,
        ))
    }

    async fn create(&self, launch: &Launch, spec: &Spec) -> Result<Reply, CloudError> {
        let parameters = launch::parameters(self.in_region(), launch, spec)?;
        let launched: Launched = self.send(RUN_INSTANCES, &parameters).await?;
        let id = launched
            .instance_id_sets
            .items
            .into_iter()
            .find(|id| !id.is_empty());
        id.map(Reply::Created)
            .ok_or_else(|| unreadable("names no new instance"))
    }

    /// Deleting and tagging have no result per VM: one bad member fails the call, and whether the
    /// others were changed is not known.
    async fn change(&self, change: &Change, ids: &[InstanceId]) -> Result<Reply, CloudError> {
        let base = self.in_region();
        let (action, parameters) = match change {
            Change::Stop => return self.stop(ids).await,
            Change::Delete => (
                DELETE_INSTANCES,
                base.with_list("InstanceId", ids).with("Force", true),
            ),
            Change::Tag(tags) => {
                let base = base.with("ResourceType", "instance");
                (
                    TAG_RESOURCES,
                    base.with_list("ResourceId", ids).with_tags(tags),
                )
            }
            Change::Join(_) | Change::Leave(_) => return Err(unsupported()),
        };
        self.send::<Done>(action, &parameters).await?;
        Ok(Reply::Changed {
            refused: Vec::new(),
        })
    }

    async fn stop(&self, ids: &[InstanceId]) -> Result<Reply, CloudError> {
        let parameters = self
            .in_region()
            .with_list("InstanceId", ids)
            .with("BatchOptimization", "SuccessFirst");
        let stopped: Stopped = self.send(STOP_INSTANCES, &parameters).await?;
        let results = stopped.instance_responses.items;
        let refusal = |id: &InstanceId| {
            let Some(result) = results.iter().find(|result| result.instance_id == *id) else {
                return Some(unreadable("does not say whether the instance is stopping"));
            };
            let code = result
                .code
                .as_deref()
                .filter(|code| !matches!(*code, "" | "200"))?;
            let message = scrub(
                code,
                result.message.as_deref().unwrap_or_default(),
                std::iter::empty(),
            );
            Some(spare_the_spec(CloudError::new(
                classify(code, false, None),
                code,
                message,
            )))
        };
        let refused = ids
            .iter()
            .filter_map(|id| Some((id.clone(), refusal(id)?)))
            .collect();
        Ok(Reply::Changed { refused })
    }

    async fn measure(&self, name: &Text) -> Result<Reply, CloudError> {
        let parameters = self.in_region().with_list("InstanceTypes", [name]);
        let page: Page<InstanceType> = self.send(DESCRIBE_INSTANCE_TYPES, &parameters).await?;
        let found = page
            .list
            .items
            .into_iter()
            .find(|one| one.instance_type_id == *name);
        let unknown = || {
            invalid(
                "InvalidInstanceType.NotFound",
                format!("ECS has no instance type {name:?}"),
            )
        };
        Ok(Reply::Capacity(found.ok_or_else(unknown)?.into()))
    }
}

/// For calls that carry nothing of a launch spec but its region, and so cannot fault the rest.
fn spare_the_spec(mut error: CloudError) -> CloudError {
    if error.class == ErrorClass::InvalidConfig && !error.code.starts_with("InvalidRegionId") {
        error.class = ErrorClass::Unrecognised;
    }
    error
}

fn endless() -> CloudError {
    unreadable("to DescribeInstances never reaches a last page")
}

fn unsupported() -> CloudError {
    CloudError::new(
        ErrorClass::Unrecognised,
        "Unsupported",
        "ECS has no such call",
    )
}
