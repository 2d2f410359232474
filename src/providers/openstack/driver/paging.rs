//! Lists, page by page. A reply's link only says that there is more: it may name another host, and
//! the token goes to none but the catalog's.

use itertools::Itertools;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::actions::collection;
use super::client::{Api, Fields};
use crate::cloud::wire::{Page, endless};
use crate::model::ErrorClass::{InvalidConfig, NotFound, Unrecognised};
use crate::model::{Action, CloudResult, Text};

/// The most that Nova and Cinder give. A cloud may give less.
pub const PAGE_SIZE: usize = 1000;
/// How many IDs one URL has room for.
pub const IDS_IN_QUERY: usize = 128;
/// A small page size is a cloud's right, so this is far beyond what any project needs.
const MAX_PAGES: usize = 500;

pub type Query<'a> = &'a [(&'a str, &'a str)];

pub trait Item: DeserializeOwned {
    fn id(&self) -> &Text;
}

#[derive(Deserialize)]
struct Link {
    rel: Text,
}

/// A cursor holds a few markers, from the last item of a page backwards, as any may be deleted
/// before the next is asked for. With none left the list starts again, so items may come twice.
pub async fn page<T: Item>(
    api: &Api<'_>,
    action: Action,
    query: Query<'_>,
    cursor: &str,
) -> CloudResult<Page<T>> {
    for marker in cursor.split_whitespace() {
        match after(api, action, query, Some(marker)).await {
            Err(error) if matches!(error.class, InvalidConfig | NotFound) => {}
            other => return other,
        }
    }
    // No spec is to blame for a list that is refused, and a 404 does not make it empty.
    let first = after(api, action, query, None).await;
    first.map_err(|error| error.recast(NotFound, Unrecognised))
}

async fn after<T: Item>(
    api: &Api<'_>,
    action: Action,
    query: Query<'_>,
    marker: Option<&str>,
) -> CloudResult<Page<T>> {
    let (key, limit) = (collection(action).2, PAGE_SIZE.to_string());
    let paging = Vec::from_iter(
        [("limit", &*limit)]
            .into_iter()
            .chain(Some("marker").zip(marker)),
    );
    let read = |fields: Fields<'_>| {
        let items: Vec<T> = fields.get(key)?;
        let links: Vec<Link> = fields.get(&format!("{key}_links")).unwrap_or_default();
        let has_more = links.iter().any(|it| it.rel == "next")
            || fields.get::<Option<IgnoredAny>>("next").flatten().is_some();
        let markers = [0, 1, 10, 100].map(|back| items.iter().nth_back(back));
        let cursor = markers.into_iter().flatten().map(Item::id).join(" ");
        Some((items, Some(cursor).filter(|it| has_more && !it.is_empty())))
    };
    let request = api.request(action, &[])?.query(query).query(&paging);
    request.read(read).await
}

/// Each item once.
pub async fn all<T: Item>(api: &Api<'_>, action: Action, query: Query<'_>) -> CloudResult<Vec<T>> {
    let (mut all, mut cursor) = (Vec::<T>::new(), String::new());
    for _ in 0..MAX_PAGES {
        let (items, next) = page(api, action, query, &cursor).await?;
        all.extend(items);
        match next {
            None => return Ok(all.into_iter().unique_by(|it| it.id().clone()).collect()),
            Some(next) if next == cursor => break,
            Some(next) => cursor = next,
        }
    }
    Err(endless(action))
}

/// What has one of these values in `field`. Only Neutron takes a filter more than once.
pub async fn any_of<T: Item>(
    api: &Api<'_>,
    action: Action,
    field: &str,
    values: &[&str],
) -> CloudResult<Vec<T>> {
    let mut found = Vec::new();
    for some in values.chunks(IDS_IN_QUERY) {
        let query = Vec::from_iter(some.iter().map(|value| (field, *value)));
        found.extend(all(api, action, &query).await?);
    }
    Ok(found)
}
