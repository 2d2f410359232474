//! What each user asked of the API server, read from its audit log.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, SeekFrom};
use std::path::Path;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    /// `get`, `list`, `watch`, `create`, `update`, `patch` or `delete`.
    pub verb: String,
    /// The plural, such as `machines`. This and the next three are empty where they do not apply.
    pub resource: String,
    pub subresource: String,
    pub namespace: String,
    pub name: String,
    /// The HTTP status of the reply.
    pub code: u16,
    pub received: Timestamp,
}

impl Request {
    pub fn is_write(&self) -> bool {
        // A review is a question, and stores nothing.
        !matches!(self.verb.as_str(), "get" | "list" | "watch")
            && !self.resource.ends_with("reviews")
    }
}

pub(super) fn policy(users: &[String]) -> Value {
    json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived", "ResponseStarted"],
        "rules": [
            { "level": "Metadata", "users": users },
            { "level": "Metadata", "userGroups": ["system:serviceaccounts"] },
        ],
    })
}

/// The part of the log read so far.
#[derive(Default)]
pub(super) struct Log {
    offset: u64,
    pub by_user: HashMap<String, Vec<Request>>,
}

impl Log {
    pub fn catch_up(&mut self, path: &Path) -> io::Result<()> {
        let mut file = BufReader::new(File::open(path)?);
        file.seek(SeekFrom::Start(self.offset))?;
        let mut line = Vec::new();
        // A last line with no newline is still being written.
        while file.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
            let entry: Entry = serde_json::from_slice(&line)?;
            self.by_user
                .entry(entry.user.username)
                .or_default()
                .push(Request {
                    verb: entry.verb,
                    resource: entry.object_ref.resource,
                    subresource: entry.object_ref.subresource,
                    namespace: entry.object_ref.namespace,
                    name: entry.object_ref.name,
                    code: entry.response_status.code,
                    received: entry.request_received_timestamp,
                });
            self.offset += line.len() as u64;
            line.clear();
        }
        Ok(())
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Entry {
    verb: String,
    user: User,
    object_ref: Object,
    response_status: Status,
    request_received_timestamp: Timestamp,
}

#[derive(Default, Deserialize)]
struct User {
    username: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Object {
    resource: String,
    subresource: String,
    namespace: String,
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    code: u16,
}
