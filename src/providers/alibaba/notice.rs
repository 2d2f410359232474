//! ECS's notice that a spot VM will be recycled, as the VM itself sees it five minutes ahead.

use async_trait::async_trait;
use http::{Method, StatusCode};
use jiff::Timestamp;

use crate::cloud::errors::unreadable;
use crate::model::CloudResult;
use crate::providers::metadata::{Metadata, TerminationNotice};

const ORIGIN: &str = "http://100.100.100.200";
const TOKEN: (&str, &str) = (ORIGIN, "/latest/api/token");
const TIME: (&str, &str) = (ORIGIN, "/latest/meta-data/instance/spot/termination-time");

pub struct TerminationTime;

#[async_trait]
impl TerminationNotice for TerminationTime {
    async fn is_given(&self, metadata: &Metadata) -> CloudResult<bool> {
        let lifetime = Some(("x-aliyun-ecs-metadata-token-ttl-seconds", "60"));
        let (status, token) = metadata.ask(Method::PUT, TOKEN, lifetime).await?;
        // A service that hands out no tokens asks for none.
        let token = (status == StatusCode::OK).then_some(("x-aliyun-ecs-metadata-token", &*token));
        let (status, body) = metadata.ask(Method::GET, TIME, token).await?;
        match (status, body.as_str()) {
            (StatusCode::NOT_FOUND, _) | (StatusCode::OK, "") => Ok(false),
            (StatusCode::OK, time) if time.parse::<Timestamp>().is_ok() => Ok(true),
            _ => Err(unreadable(format!("({status}) is no time"))),
        }
    }
}
