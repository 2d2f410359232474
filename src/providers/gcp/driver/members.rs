//! Reads who belongs to a target pool, an instance group or a backend service.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::{Value, json};

use super::client::Zone;
use super::wire::relative;
use crate::cloud::wire::all_pages;
use crate::model::CloudResult;

/// Members, by their links from `projects/` on.
pub type Paths = BTreeSet<String>;

fn paths<'a>(links: impl IntoIterator<Item = &'a str>) -> Paths {
    let path = |link| relative(link).to_owned();
    links.into_iter().map(path).collect()
}

#[derive(Deserialize)]
struct Pool {
    #[serde(default)]
    instances: Vec<String>,
}

pub async fn of_pool(zone: &Zone<'_>, name: &str) -> CloudResult<Paths> {
    let pool: Pool = zone.request("targetPools.get", name)?.send().await?;
    Ok(paths(pool.instances.iter().map(String::as_str)))
}

#[derive(Deserialize)]
struct Member {
    instance: String,
}

/// Stopped ones too.
pub async fn of_group(zone: &Zone<'_>, name: &str) -> CloudResult<Paths> {
    let action = "instanceGroups.listInstances";
    let all = &json!({"instanceState": "ALL"});
    let page = |token| async move {
        let request = zone.request(action, name)?.body(all);
        request.page::<Member>(token, "instance").await
    };
    let members = all_pages(action, page).await?;
    Ok(paths(members.iter().map(|it| it.instance.as_str())))
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct BackendService {
    pub backends: Vec<Value>,
    pub fingerprint: String,
}

impl BackendService {
    pub async fn read(zone: &Zone<'_>, name: &str) -> CloudResult<Self> {
        let request = zone.request("regionBackendServices.get", name)?;
        request.send().await
    }

    pub fn groups(&self) -> Paths {
        let backends = self.backends.iter();
        paths(backends.filter_map(|backend| backend.get("group")?.as_str()))
    }
}
