//! Whose a part is, as the last word of its description: `drover?uid=…&machine=…&<mark>=<value>&spec=…`.
//! Every create takes a description, while a tag may take a second call, and is short.

use itertools::chain;
use serde_json::Value;
use sha2::{Digest, Sha256};
use url::form_urlencoded;

use crate::model::{Owner, Tags, Text};
use crate::providers::openstack::spec::MAX_CHARS;

const START: &str = "drover?";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stamp {
    /// `None` on a part that another made, and that is to go with its server.
    pub uid: Option<Text>,
    pub machine: Option<Text>,
    pub marks: Tags,
    /// A digest of what was asked for, as a part can outlast an edit of its Machine's spec.
    pub spec: Option<Text>,
}

fn digest(settings: &Value) -> Text {
    format!("{:.8}", hex::encode(Sha256::digest(settings.to_string()))).into()
}

impl Stamp {
    pub fn of(owner: &Owner) -> Self {
        Self {
            uid: Some(owner.uid.clone()),
            machine: Some(owner.name.clone()),
            marks: Tags::clone(&owner.marks),
            spec: None,
        }
    }

    pub fn made_with(self, settings: &Value) -> Self {
        let spec = Some(digest(settings));
        Self { spec, ..self }
    }

    /// Whether the part with this description was made with these settings, if it says.
    pub fn fits(description: &str, settings: &Value) -> Option<bool> {
        Some(Self::read(description)?.spec? == digest(settings))
    }

    pub fn adopted_by(machine: &Text, marks: Tags) -> Self {
        Self {
            uid: None,
            machine: Some(machine.clone()),
            marks,
            spec: None,
        }
    }

    pub fn read(description: &str) -> Option<Self> {
        let query = description.rsplit(' ').next()?.strip_prefix(START)?;
        let pairs = form_urlencoded::parse(query.as_bytes());
        let mut marks = Tags::from_iter(pairs.map(|(key, it)| (Text::new(key), Text::new(it))));
        Some(Self {
            uid: marks.remove("uid"),
            machine: marks.remove("machine"),
            spec: marks.remove("spec"),
            marks,
        })
    }

    /// `description` with this as its one stamp. If there is no room, it is cut for the UID and the
    /// name, and marks are left out. With no UID they all are, as the rest would match no owner.
    pub fn on(&self, description: &str) -> String {
        let own = [("uid", &self.uid), ("machine", &self.machine)];
        let own = own
            .into_iter()
            .filter_map(|(key, it)| Some((key, it.as_ref()?)));
        let add = |stamp: &mut String, (key, value): (&str, &Text), room: usize| {
            let mut longer = form_urlencoded::Serializer::for_suffix(stamp.clone(), START.len());
            let longer = longer.append_pair(key, value).finish();
            if longer.len() <= room {
                *stamp = longer;
            }
        };
        let mut stamp = START.to_owned();
        own.for_each(|pair| add(&mut stamp, pair, MAX_CHARS));
        let text = description.split(START).next().unwrap_or_default().trim();
        let kept = text.chars().take(MAX_CHARS.saturating_sub(stamp.len() + 1));
        let text = String::from_iter(chain(kept, [' ']));
        let text = text.trim_start();
        let room = MAX_CHARS.saturating_sub(text.chars().count());
        let mut whole = stamp.clone();
        (self.marks.iter()).for_each(|(key, value)| add(&mut whole, (key, value), usize::MAX));
        if self.uid.is_some() || whole.len() <= room {
            (self.marks.iter()).for_each(|(key, value)| add(&mut stamp, (key, value), room));
        }
        (self.spec.iter()).for_each(|digest| add(&mut stamp, ("spec", digest), room));
        format!("{text}{stamp}")
    }
}
