//! The metadata service of the VM that drover runs on.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use http::{Method, StatusCode};
use url::Url;

use crate::cloud::errors::unreadable;
use crate::cloud::metadata::{MetadataService, TOKEN_PATH};
use crate::cloud::transport::{Response, Sender, Transport};
use crate::cloud::{self, DriverContext, RatePermit, Settings};
use crate::model::{Action, CloudError, CloudResult};

/// How a cloud tells a spot VM that it is about to be taken back.
#[async_trait]
pub trait TerminationNotice: Sync {
    async fn is_given(&self, metadata: &Metadata) -> CloudResult<bool>;
}

#[async_trait]
impl TerminationNotice for MetadataService {
    async fn is_given(&self, metadata: &Metadata) -> CloudResult<bool> {
        let lifetime = Some((self.lifetime_header, "60"));
        let (status, token) = metadata
            .ask(Method::PUT, (self.origin, TOKEN_PATH), lifetime)
            .await?;
        // A service that hands out no tokens asks for none.
        let token = (status == StatusCode::OK).then_some((self.token_header, &*token));
        let time = (self.origin, self.termination_path);
        let (status, body) = metadata.ask(Method::GET, time, token).await?;
        match (status, body.as_str()) {
            (StatusCode::NOT_FOUND, _) | (StatusCode::OK, "") => Ok(false),
            (StatusCode::OK, time) if time.parse::<jiff::Timestamp>().is_ok() => Ok(true),
            _ => Err(unreadable(format!("({status}) is no time"))),
        }
    }
}

pub struct Metadata {
    transport: Transport,
    /// Replaces the cloud's own address.
    endpoint: Option<Url>,
}

impl Metadata {
    pub fn new(endpoint: Option<Url>, timeout: Duration) -> Result<Self, reqwest::Error> {
        let transport = Transport::new(DriverContext {
            http: cloud::Http::over_sockets()?,
            timeout,
            settings: Settings::default(),
            environment: Arc::default(),
        });
        Ok(Self {
            transport,
            endpoint,
        })
    }

    /// The status and the trimmed body.
    pub(super) async fn ask(
        &self,
        method: Method,
        (origin, path): (&str, &str),
        header: Option<(&str, &str)>,
    ) -> CloudResult<(StatusCode, String)> {
        let origin = self.endpoint.as_ref().map_or(origin, Url::as_str);
        let url = [origin.trim_end_matches('/'), path].concat();
        let build = |http: &reqwest::Client| {
            let add = |request: reqwest::RequestBuilder, (name, value)| request.header(name, value);
            header.into_iter().fold(http.request(method, url), add)
        };
        let read =
            |it: &mut Response| Ok((it.status, String::from_utf8_lossy(&it.body).trim().into()));
        let (transport, permit) = (&self.transport, &Unlimited);
        Sender { transport, permit }
            .send("metadata", build, read)
            .await
    }
}

/// The caller's timer is the only limit.
struct Unlimited;

#[async_trait]
impl RatePermit for Unlimited {
    async fn wait(&self, _: Action) -> CloudResult<()> {
        Ok(())
    }

    fn report(&self, _: Action, _: Option<&str>, _: Option<&CloudError>) {}
}
