//! The client tokens that EC2 remembers.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use super::request::{Context, refuse};
use crate::sim::simulator::Refusal;

/// By account, zone and token: a digest of the first call, and what it made. A token holds in one
/// zone only.
#[derive(Default)]
pub struct Tokens(BTreeMap<[String; 3], (u64, Vec<String>)>);

impl Tokens {
    /// What an earlier call with this token made.
    pub fn recall(&self, context: &Context, zone: &str) -> Result<Option<&[String]>, Refusal> {
        let Some((key, digest)) = Self::entry(context, zone) else {
            return Ok(None);
        };
        match self.0.get(&key) {
            _ if key[2].len() > 64 || !key[2].is_ascii() => refuse(
                "InvalidParameterValue",
                "A client token has at most 64 ASCII characters.",
            ),
            Some((first, _)) if *first != digest => refuse(
                "IdempotentParameterMismatch",
                "Arguments on this idempotent request are inconsistent with arguments used in previous request(s).",
            ),
            known => Ok(known.map(|it| it.1.as_slice())),
        }
    }

    pub fn remember(&mut self, context: &Context, zone: &str, made: Vec<String>) {
        self.0
            .extend(Self::entry(context, zone).map(|(key, digest)| (key, (digest, made))));
    }

    fn entry(context: &Context, zone: &str) -> Option<([String; 3], u64)> {
        let key = [context.account, zone, context.form.get("ClientToken")?].map(Into::into);
        Some((
            key,
            BuildHasherDefault::<DefaultHasher>::new().hash_one(context.form),
        ))
    }
}
