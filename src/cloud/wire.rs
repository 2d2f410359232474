//! What the replies of every cloud have: pages and times.

use jiff::Timestamp;

use super::errors::unreadable;
use crate::model::{Action, CloudError, CloudResult, Text, Time};

/// Past this a look-up is taken to be going round in circles. The dispatcher bounds a sweep.
pub const MAX_PAGES: usize = 20;

/// Some items of a list, and what asks for the next page.
pub type Page<T> = (Vec<T>, Option<String>);

pub async fn all_pages<T, F: Future<Output = CloudResult<Page<T>>>>(
    action: Action,
    page: impl Fn(Option<String>) -> F,
) -> CloudResult<Vec<T>> {
    let (mut all, mut cursor) = (Vec::new(), None);
    for _ in 0..MAX_PAGES {
        let (items, next) = page(cursor).await?;
        all.extend(items);
        if next.is_none() {
            return Ok(all);
        }
        cursor = next;
    }
    Err(endless(action))
}

pub fn endless(action: Action) -> CloudError {
    unreadable(format!("to {action} never reaches a last page"))
}

/// RFC 3339, in which the seconds may be left out. A time that is missing or malformed is the epoch.
pub fn time(text: Option<Text>) -> Time {
    let parsed = text.and_then(|text| text.parse::<Timestamp>().ok());
    parsed.map(Time::from).unwrap_or_default()
}
