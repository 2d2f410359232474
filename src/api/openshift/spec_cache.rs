//! The providerSpecs that were read last. A set's Machines all have the same, and it comes again with
//! each of their changes, so reading it anew would be most of the cost of a Machine.

use std::collections::VecDeque;

use parking_lot::Mutex;
use serde_json::Value;

use super::provider::ProviderSpec;
use crate::api::decode::{field, from_json};
use crate::model::{Cloud, Shared};

const CAPACITY: usize = 64;
const LONGEST_JSON: usize = 16 << 10;

/// The spec, if it is for a cloud that drover drives, and whether it names no cloud at all.
type Read = (Option<Shared<ProviderSpec>>, bool);
type Key = (String, Option<Cloud>, Option<String>);

/// The latest first.
static RECENT: Mutex<VecDeque<(Key, Read)>> = Mutex::new(VecDeque::new());

/// As [`ProviderSpec::parse`], or as [`ProviderSpec::parse_new`] in the cluster `defaults_for`.
pub fn read(
    json: &str,
    claimed: Option<Cloud>,
    defaults_for: Option<&str>,
) -> serde_json::Result<Read> {
    let is_same = |key: &Key| (key.1, key.2.as_deref(), &*key.0) == (claimed, defaults_for, json);
    if let Some((_, read)) = RECENT.lock().iter().find(|(key, _)| is_same(key)) {
        return Ok(read.clone());
    }
    let value: Value = from_json(json)?;
    let spec = match defaults_for {
        Some(cluster_id) => ProviderSpec::parse_new(&value, claimed, cluster_id),
        None => ProviderSpec::parse(&value, claimed),
    };
    let is_cloudless = spec.is_none() && field(&value, "kind").is_none_or(|kind| kind == "");
    let read = (spec.map(Shared::new), is_cloudless);
    if json.len() <= LONGEST_JSON {
        let key = (json.into(), claimed, defaults_for.map(Into::into));
        let mut recent = RECENT.lock();
        recent.truncate(CAPACITY - 1);
        recent.push_front((key, read.clone()));
    }
    Ok(read)
}
