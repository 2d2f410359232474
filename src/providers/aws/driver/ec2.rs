//! Answers each [`Call`] with AWS's actions.

use async_trait::async_trait;
use serde::Deserialize;
use serde_json::json;

use super::client::{Client, MAX_FILTER_VALUES};
use super::credentials::Source;
use super::domains::Domains;
use super::errors::{is_denial, spare_the_spec};
use super::gateway::Gateway;
use super::instances::{self, DESCRIBE, OWNERS_PER_SEARCH, PAGE_SIZE};
use super::service::Service;
use super::wire::{Done, Ec2Instance, Reservation};
use super::{auth, balancers, batch, hosts, initialize, launch, resolve};
use crate::cloud::credential_cache::CredentialCache;
use crate::cloud::denials::Denials;
use crate::cloud::errors::refused;
use crate::cloud::fields::{Fields, Key};
use crate::cloud::form::tag_list;
use crate::cloud::transport::{NO_REPLY, Sender, Transport, UNREACHABLE};
use crate::cloud::wire::Page;
use crate::cloud::{Driver, DriverContext, RatePermit, Tls, own_spec};
use crate::model::{
    Account, Call, Change, CloudError, CloudResult, Cost, ErrorClass, InstanceId, Launch,
    LaunchSpec, Reply, Route, Scope, Shared, Tags, Text, Verb,
};
use crate::providers::aws::spec::identity;

/// A page of instances that each have many interfaces and addresses.
const MAX_REPLY_BYTES: usize = 32 << 20;

pub struct Ec2 {
    region: Text,
    route: Option<Shared<Route>>,
    transport: Transport,
    source: Source,
    keys: CredentialCache<Key>,
    denials: Denials,
    domains: Domains,
}

impl Ec2 {
    pub fn connect(scope: &Scope, mut context: DriverContext) -> CloudResult<Self> {
        let route = scope.route.as_deref();
        // A region that has no address is refused before any call.
        Service::Ec2.url(&scope.place.location, route, &context)?;
        let source = Source::read(scope.credentials.as_deref(), &context)?;
        if let Some((pem, origin)) = ca_bundle(route, &context)? {
            let unfit = || refused(format!("{origin} holds no certificate in PEM; correct it"));
            let tls = Tls {
                ca_bundle: Some(pem),
                ..Tls::default()
            };
            context.http = context.http.with_tls(tls).ok_or_else(unfit)?;
        }
        let mut transport = Transport::new(context);
        transport.max_reply_bytes = MAX_REPLY_BYTES;
        Ok(Self {
            region: scope.place.location.clone(),
            route: scope.route.clone(),
            transport,
            source,
            keys: CredentialCache::new(auth::RENEW_BEFORE),
            denials: Denials::new(is_denial),
            domains: Domains::default(),
        })
    }

    fn client<'a>(&'a self, permit: &'a dyn RatePermit) -> Client<'a> {
        let sender = Sender {
            transport: &self.transport,
            permit,
        };
        Client {
            gateway: Gateway {
                sender,
                region: &self.region,
                route: self.route.as_deref(),
            },
            source: &self.source,
            keys: &self.keys,
            denials: &self.denials,
        }
    }

    async fn show(
        &self,
        ec2: &Client<'_>,
        page: CloudResult<Page<Ec2Instance>>,
    ) -> CloudResult<Reply> {
        let (found, next_page) = page.map_err(spare_the_spec)?;
        let found = self.domains.complete(ec2, found).await?;
        Ok(Reply::Instances { found, next_page })
    }
}

/// With where it comes from.
fn ca_bundle(
    route: Option<&Route>,
    context: &DriverContext,
) -> CloudResult<Option<(Vec<u8>, &'static str)>> {
    if let Some(pem) = route.map(|it| &it.ca_bundle).filter(|it| !it.is_empty()) {
        return Ok(Some((
            pem.as_bytes().into(),
            "ca-bundle.pem in ConfigMap kube-cloud-config",
        )));
    }
    let file = Fields::of_environment(context).get("AWS_CA_BUNDLE");
    let pem = file.map(std::fs::read).transpose();
    let pem =
        pem.map_err(|error| refused(format!("cannot read the file of AWS_CA_BUNDLE: {error}")))?;
    Ok(pem.map(|pem| (pem, "the file of AWS_CA_BUNDLE")))
}

#[async_trait]
impl Driver for Ec2 {
    fn cost(&self, verb: Verb) -> Cost {
        let (action, batch) = match verb {
            Verb::Identify => (Some("GetCallerIdentity"), 1),
            Verb::List => (Some(DESCRIBE), PAGE_SIZE),
            Verb::Find => (Some(DESCRIBE), MAX_FILTER_VALUES),
            Verb::Search => (Some(DESCRIBE), OWNERS_PER_SEARCH),
            Verb::Create => (Some(launch::RUN), batch::MAX_SIZE),
            Verb::Delete => (Some("TerminateInstances"), 1000),
            Verb::Tag => (Some("CreateTags"), 1000),
            Verb::Name => (Some("CreateTags"), 1),
            Verb::Measure => (Some("DescribeInstanceTypes"), 1),
            Verb::Join | Verb::Leave => (None, 100),
            Verb::Initialize => (None, 10),
            Verb::Allocate => (Some("AllocateHosts"), 1),
            Verb::Resolve | Verb::Release | Verb::Stop | Verb::Follow => (None, 1),
        };
        Cost { action, batch }
    }

    async fn call(&self, call: &Call, permit: &dyn RatePermit) -> CloudResult<Reply> {
        let (ec2, whole) = (&self.client(permit), |found| (found, None));
        match call {
            Call::Identify => identify(ec2).await,
            Call::List(cursor) => {
                self.show(ec2, instances::page(ec2, cursor.clone()).await)
                    .await
            }
            Call::Find(ids) => {
                self.show(ec2, instances::by_id(ec2, ids).await.map(whole))
                    .await
            }
            Call::Search(owners) => {
                self.show(ec2, instances::search(ec2, owners).await.map(whole))
                    .await
            }
            Call::Resolve(spec) => {
                let resolved = resolve::spec(ec2, own_spec(spec)?).await;
                Ok(Reply::Resolved(
                    LaunchSpec::new(resolved.map_err(CloudError::harmless)?).into(),
                ))
            }
            Call::Create(launch, spec) => launch::one(ec2, launch, own_spec(spec)?).await,
            Call::CreateBatch(launches, spec) => launch::many(ec2, launches, own_spec(spec)?).await,
            Call::Change(Change::Allocate(it), _) => {
                hosts::allocate(ec2, &it.0, &it.1).await.map(Reply::Created)
            }
            Call::Change(what, ids) => change(ec2, what, ids).await.map_err(spare_the_spec),
            Call::Measure(name) => resolve::capacity(ec2, name).await.map(Reply::Capacity),
            Call::Follow(_) => Err(unsupported()),
        }
    }

    async fn dry_run(
        &self,
        launch: &Launch,
        spec: &LaunchSpec,
        permit: &dyn RatePermit,
    ) -> CloudResult<()> {
        launch::dry_run(&self.client(permit), launch, own_spec(spec)?).await
    }
}

#[derive(Deserialize)]
struct Identified {
    #[serde(rename = "GetCallerIdentityResult")]
    result: Identity,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Identity {
    account: Text,
}

async fn identify(ec2: &Client<'_>) -> CloudResult<Reply> {
    let id = match ec2
        .send_to::<Identified>(Service::Sts, "GetCallerIdentity", json!({}))
        .await
    {
        Ok(it) => it.result.account,
        // A private cluster with a fixed key may have no way to STS. Its instances name their owner.
        Err(error) if [UNREACHABLE, NO_REPLY].contains(&error.code.as_str()) => {
            let page = ec2
                .page::<Reservation<Done>>(DESCRIBE, json!({"MaxResults": 5}), None)
                .await;
            let mut owners = page.into_iter().flat_map(|it| it.0).map(|it| it.owner_id);
            owners.find(|it| !it.is_empty()).ok_or(error)?
        }
        Err(error) => return Err(spare_the_spec(error)),
    };
    Ok(Reply::Account(Account {
        id,
        region: ec2.gateway.region.clone(),
    }))
}

/// One bad ID fails a whole call, and the dispatcher then splits it.
async fn change(ec2: &Client<'_>, change: &Change, ids: &[InstanceId]) -> CloudResult<Reply> {
    let tag = async |ids: &[Text], tags: &Tags| {
        ec2.send::<Done>(
            "CreateTags",
            json!({"ResourceId": ids, "Tag": tag_list(tags)}),
        )
        .await
    };
    match change {
        Change::Delete => {
            _ = ec2
                .send::<Done>("TerminateInstances", json!({"InstanceId": ids}))
                .await?
        }
        Change::Tag(tags) => _ = tag(ids, tags).await?,
        Change::Name(named) => _ = tag(&[ids, &named.1].concat(), &identity(&named.0)).await?,
        Change::Release(host) => hosts::release(ec2, host).await?,
        Change::Initialize(spec) => return initialize::all(ec2, own_spec(spec)?, ids).await,
        Change::Join(group) => return balancers::join(ec2, group, ids).await,
        Change::Leave(group) => return balancers::leave(ec2, group, ids).await,
        Change::Stop | Change::Allocate(_) => return Err(unsupported()),
    }
    Ok(Reply::CHANGED)
}

fn unsupported() -> CloudError {
    CloudError::new(
        ErrorClass::Unrecognised,
        "NoSuchCall",
        "drover sends no such call to EC2",
    )
}
