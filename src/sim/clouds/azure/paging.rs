//! Lists, a page at a time.

use serde::Serialize;
use url::form_urlencoded::Serializer;

use super::options::Options;
use super::request::{ApiCall, Reply};

const TOKEN: &str = "$skiptoken";
/// What follows an empty first page. It sorts before every key, and is no number.
const START: &str = "-";

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Page<Item> {
    value: Vec<Item>,
    #[serde(skip_serializing_if = "Option::is_none")]
    next_link: Option<String>,
}

/// The cursor of the last item that has been given.
pub fn cursor(call: &ApiCall) -> &str {
    call.parameter(TOKEN)
}

/// One page of `rest`, which yields each item's cursor with it. What `show` withholds is taken out
/// afterwards, so a page may be short or empty and still have a link.
pub fn page<T, Item: Serialize>(
    options: &Options,
    call: &ApiCall,
    mut rest: impl Iterator<Item = (String, T)>,
    show: impl FnMut(T) -> Option<Item>,
) -> Reply {
    let (items, next) = if options.empty_first_page && cursor(call).is_empty() {
        (Vec::new(), Some(START.into()))
    } else {
        let (mut cursors, items): (Vec<_>, Vec<_>) =
            rest.by_ref().take(options.page_size.max(1)).unzip();
        (items, rest.next().and(cursors.pop()))
    };
    let link = |cursor: String| {
        let kept = ["api-version", "statusOnly", "$filter"].map(|it| (it, call.parameter(it)));
        let pairs = kept.into_iter().filter(|(_, value)| !value.is_empty());
        let mut query = Serializer::new(String::new());
        let query = query
            .extend_pairs(pairs)
            .append_pair(TOKEN, &cursor)
            .finish();
        format!("{}{}?{query}", call.origin, call.parameter("path"))
    };
    let page = Page {
        value: items.into_iter().filter_map(show).collect(),
        next_link: next.map(link),
    };
    Reply::new(200, &page)
}
