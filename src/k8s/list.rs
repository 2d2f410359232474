//! Live listings, a page at a time.

use http::Method;
use serde::Deserialize;
use serde_json::value::RawValue;
use url::form_urlencoded::Serializer;

use super::client::unreadable;
use super::{Client, KubeError, Lane};

#[derive(Deserialize)]
struct Page<'a> {
    metadata: Position,
    #[serde(borrow)]
    items: Vec<&'a RawValue>,
}

#[derive(Deserialize)]
struct Position {
    #[serde(default)]
    r#continue: String,
}

impl Client {
    /// What `project` makes of each object at `url` that matches the label selector.
    pub async fn list_labelled<T>(
        &self,
        lane: Lane,
        url: &str,
        selector: &str,
        project: impl Fn(&str) -> serde_json::Result<T>,
    ) -> Result<Vec<T>, KubeError> {
        self.list_selected(lane, url, ("labelSelector", selector), project)
            .await
    }

    /// As `list_labelled`, with the selector's parameter named.
    pub async fn list_selected<T>(
        &self,
        lane: Lane,
        url: &str,
        selector: (&str, &str),
        project: impl Fn(&str) -> serde_json::Result<T>,
    ) -> Result<Vec<T>, KubeError> {
        let (mut all, mut position) = (Vec::new(), String::new());
        loop {
            let query = [selector, ("limit", "500"), ("continue", &position)];
            let query = Serializer::new(String::new()).extend_pairs(query).finish();
            let body = self
                .send(lane, Method::GET, format!("{url}?{query}"), None)
                .await?;
            let page: Page<'_> = serde_json::from_str(&body).map_err(unreadable)?;
            for item in page.items {
                all.push(project(item.get()).map_err(unreadable)?);
            }
            position = page.metadata.r#continue;
            if position.is_empty() {
                return Ok(all);
            }
        }
    }
}
