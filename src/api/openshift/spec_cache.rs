//! The providerSpecs that were read last. A set's Machines all have the same, and it comes again with
//! each of their changes, so reading it anew would be most of the cost of a Machine.

use std::collections::VecDeque;

use parking_lot::Mutex;
use serde_json::Value;

use super::provider::{ProviderSpec, VmFields};
use crate::api::decode::{field, from_json};
use crate::model::{Cloud, Shared};

const CAPACITY: usize = 64;
const LONGEST_JSON: usize = 16 << 10;

#[derive(Clone, Default)]
pub struct Read {
    /// If it is for a cloud that drover drives.
    pub spec: Option<Shared<ProviderSpec>>,
    pub vm_fields: Option<Shared<VmFields>>,
    /// It names no cloud at all.
    pub is_cloudless: bool,
}

type Key = (String, Option<Cloud>, String, bool);

/// The latest first.
static RECENT: Mutex<VecDeque<(Key, Read)>> = Mutex::new(VecDeque::new());

/// As [`ProviderSpec::parse`], or if it `takes_defaults` as [`ProviderSpec::parse_new`].
pub fn read(
    json: &str,
    claimed: Option<Cloud>,
    cluster_id: &str,
    takes_defaults: bool,
) -> serde_json::Result<Read> {
    let wanted = (claimed, takes_defaults, cluster_id, json);
    let is_same = |key: &Key| (key.1, key.3, &*key.2, &*key.0) == wanted;
    if let Some((_, read)) = RECENT.lock().iter().find(|(key, _)| is_same(key)) {
        return Ok(read.clone());
    }
    let value: Value = from_json(json)?;
    let spec = match takes_defaults {
        true => ProviderSpec::parse_new(&value, claimed, cluster_id),
        false => ProviderSpec::parse(&value, claimed),
    };
    let is_cloudless = spec.is_none() && field(&value, "kind").is_none_or(|kind| kind == "");
    let vm_fields = (spec.as_ref()).map(|it| VmFields::of(it.cloud, &value, cluster_id));
    let read = Read {
        spec: spec.map(Shared::new),
        vm_fields: vm_fields.map(Shared::new),
        is_cloudless,
    };
    if json.len() <= LONGEST_JSON {
        let key = (json.into(), claimed, cluster_id.into(), takes_defaults);
        let mut recent = RECENT.lock();
        recent.truncate(CAPACITY - 1);
        recent.push_front((key, read.clone()));
    }
    Ok(read)
}
