//! A Machine's bootstrap token: a Secret in the target cluster with which its kubelet joins.

use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::api::{KubeRequest, Method, Reply};
use crate::model::{Meta, Object, ObjectKey, Resource, SecretObject, Sensitive, Text, Time};

const TOKEN: &str = "<<BOOTSTRAP_TOKEN>>";
const NAME: &str = "<<MACHINE_NAME>>";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
/// How many IDs a Machine may try.
const CHOICES: u8 = 3;

#[derive(Debug)]
pub enum Token {
    /// Under the ID with this number, as are the others.
    Creating(u8),
    Reading(u8),
    /// Looking for one that an earlier process made, in order to use it.
    Recalling(u8),
    Held(u8, Box<Stored>),
    /// gardenlet's role lets no Secret be changed, so one that runs out is deleted and then created
    /// again. Its value stays, as a create that is sent again must carry the same user data.
    Removing(u8, Box<Stored>),
    Restoring(u8, Box<Stored>),
    /// Looking for it, in order to delete it.
    Seeking(u8),
    Deleting(Box<Stored>),
    Gone,
}

/// Worth a pause before the next step.
#[derive(Debug, thiserror::Error)]
pub enum TokenError {
    #[error("{0}")]
    Refused(String),
    #[error("namespace kube-system does not take it")]
    NoNamespace,
    #[error("other Machines' tokens have every ID that it could take")]
    NoFreeId,
    #[error("its Secret in namespace kube-system was deleted for renewal, and is still there")]
    Lingers,
}

#[derive(Clone, Debug)]
pub struct Stored {
    meta: Meta,
    value: Sensitive,
    description: String,
    expires: Time,
}

impl Object for Stored {
    const RESOURCE: Resource = SecretObject::RESOURCE;
    const IN_TARGET: bool = true;

    fn parse(json: &str) -> serde_json::Result<Self> {
        let SecretObject { meta, secret, .. } = SecretObject::parse(json)?;
        let bytes = |key| secret.data.get(key).map_or(&[][..], Sensitive::expose);
        let text = |key| String::from_utf8_lossy(bytes(key));
        let expires = text("expiration").parse::<jiff::Timestamp>();
        Ok(Self {
            meta,
            value: Sensitive::new(format!("{}.{}", text("token-id"), text("token-secret"))),
            description: text("description").into(),
            expires: expires.map_or(Time::EPOCH, Time::from),
        })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}

impl Token {
    pub const NEW: Self = Self::Creating(0);
    /// For a Machine whose create may have been sent. A resend must carry the same user data, though
    /// an ID that was taken then may be free by now.
    pub const RESUMED: Self = Self::Recalling(0);

    /// The token, if a VM that is made now would have at least half of `life` to use it.
    pub fn value(&self, life: Duration, now: Time) -> Option<&Sensitive> {
        match self {
            Self::Held(_, stored) if stored.expires >= now + life / 2 => Some(&stored.value),
            _ => None,
        }
    }

    /// The next step towards a [`value`](Self::value).
    pub fn obtain(
        &mut self,
        machine: &Meta,
        groups: &[Text],
        life: Duration,
        now: Time,
    ) -> KubeRequest {
        let create = |choice, secret: &str| {
            let manifest = json!({
                "apiVersion": "v1",
                "kind": "Secret",
                "metadata": {"name": name(machine, choice)},
                "type": "bootstrap.kubernetes.io/token",
                "stringData": {
                    "description": format!("Lets the Node of Machine \"{}\" join.", machine.key.name),
                    "token-id": id(machine, choice),
                    "token-secret": secret,
                    "expiration": now + life,
                    "usage-bootstrap-authentication": "true",
                    "usage-bootstrap-signing": "true",
                    "auth-extra-groups": groups.join(","),
                },
            });
            call(machine, choice, Method::Create(manifest))
        };
        match self {
            Self::Reading(choice) | Self::Recalling(choice) => call(machine, *choice, Method::Get),
            Self::Creating(choice) => create(*choice, &random_secret()),
            Self::Removing(_, stored) => KubeRequest::delete::<Stored>(&stored.meta),
            Self::Restoring(choice, stored) => {
                let value = String::from_utf8_lossy(stored.value.expose());
                create(*choice, value.rsplit('.').next().unwrap_or_default())
            }
            Self::Held(..) | Self::Seeking(_) | Self::Deleting(_) | Self::Gone => {
                *self = match std::mem::replace(self, Self::NEW) {
                    Self::Held(choice, stored) => Self::Removing(choice, stored),
                    _ => Self::NEW,
                };
                self.obtain(machine, groups, life, now)
            }
        }
    }

    /// The next step towards no token, if any is left.
    pub fn withdraw(&mut self, machine: &Meta) -> Option<KubeRequest> {
        *self = match std::mem::replace(self, Self::Gone) {
            Self::Held(_, stored) | Self::Removing(_, stored) => Self::Deleting(stored),
            Self::Creating(_) | Self::Reading(_) | Self::Recalling(_) | Self::Restoring(..) => {
                Self::Seeking(0)
            }
            other => other,
        };
        match self {
            Self::Seeking(choice) => Some(call(machine, *choice, Method::Get)),
            Self::Deleting(stored) => Some(KubeRequest::delete::<Stored>(&stored.meta)),
            _ => None,
        }
    }

    /// Takes the reply to the last step.
    pub fn hear(&mut self, reply: Reply, machine: &Meta) -> Result<(), TokenError> {
        let ours = match &reply {
            Reply::Done(body) => Stored::parse(&String::from_utf8_lossy(body.expose())).ok(),
            _ => None,
        };
        let quoted = format!("\"{}\"", machine.key.name);
        let ours = ours.filter(|stored| stored.description.contains(&quoted));
        let has_next = |choice: &u8| choice + 1 < CHOICES;
        *self = match (&*self, ours.map(Box::new), reply) {
            (Self::Seeking(_), Some(stored), _) => Self::Deleting(stored),
            (Self::Seeking(n), None, Reply::Done(_) | Reply::NotFound) if has_next(n) => {
                Self::Seeking(n + 1)
            }
            // One that cannot be deleted expires by itself.
            (Self::Seeking(_) | Self::Deleting(_) | Self::Gone, ..) => Self::Gone,
            (_, _, Reply::Failed(reason)) => return Err(TokenError::Refused(reason)),
            (Self::Removing(n, stored), ..) => Self::Restoring(*n, stored.clone()),
            (
                Self::Creating(n)
                | Self::Reading(n)
                | Self::Recalling(n)
                | Self::Held(n, _)
                | Self::Restoring(n, _),
                Some(stored),
                _,
            ) => Self::Held(*n, stored),
            (Self::Recalling(n), ..) if has_next(n) => Self::Recalling(n + 1),
            (Self::Recalling(_), ..) => Self::NEW,
            (Self::Creating(n), _, Reply::Conflict) => Self::Reading(*n),
            (Self::Restoring(n, _), _, Reply::Conflict) => {
                *self = Self::Reading(*n);
                return Err(TokenError::Lingers);
            }
            (Self::Creating(_) | Self::Restoring(..), ..) => return Err(TokenError::NoNamespace),
            (Self::Reading(n), _, Reply::Done(_)) if has_next(n) => Self::Creating(n + 1),
            (Self::Reading(_), _, Reply::Done(_)) => {
                *self = Self::NEW;
                return Err(TokenError::NoFreeId);
            }
            (Self::Reading(n) | Self::Held(n, _), ..) => Self::Creating(*n),
        };
        Ok(())
    }
}

/// The first choice is Gardener's. It rests on three letters of the name, so Machines collide, and
/// the first of them to join would take the token from the rest.
fn id(machine: &Meta, choice: u8) -> String {
    let tail = machine.key.name.as_bytes().last_chunk::<5>();
    let digest = Sha256::digest(format!("{}/{choice}", machine.uid));
    let bytes = tail
        .filter(|_| choice == 0)
        .map_or(digest.as_slice(), |tail| tail);
    hex::encode(bytes).chars().take(6).collect()
}

fn name(machine: &Meta, choice: u8) -> String {
    format!("bootstrap-token-{}", id(machine, choice))
}

fn call(machine: &Meta, choice: u8, method: Method) -> KubeRequest {
    KubeRequest::call::<Stored>(ObjectKey::new("kube-system", name(machine, choice)), method)
}

/// 16 of `[0-9a-z]`, from the system's generator.
fn random_secret() -> String {
    let digest = Sha256::digest(uuid::Uuid::new_v4().as_bytes());
    let (pairs, _) = digest.as_chunks::<2>();
    let digit = |pair: &[u8; 2]| char::from_digit(u32::from(u16::from_be_bytes(*pair)) % 36, 36);
    pairs.iter().filter_map(digit).collect()
}

pub fn wants_token(user_data: &Sensitive) -> bool {
    let has = |form: &str| find(user_data.expose(), form).is_some();
    has(TOKEN) || has(&escaped(TOKEN))
}

pub fn fill_in(user_data: &Sensitive, name: &str, token: Option<&Sensitive>) -> Sensitive {
    let named = replace(user_data.expose(), NAME, name);
    Sensitive::new(match token {
        Some(token) => replace(&named, TOKEN, &String::from_utf8_lossy(token.expose())),
        None => named,
    })
}

/// Ignition files hold their contents URL-escaped. The data may also be no text at all.
fn replace(mut data: &[u8], placeholder: &str, value: &str) -> Vec<u8> {
    let (placeholder, value) = match find(data, placeholder) {
        Some(_) => (placeholder.to_owned(), value.to_owned()),
        None => (escaped(placeholder), escaped(value)),
    };
    let mut filled = Vec::new();
    while let Some((before, rest)) =
        find(data, &placeholder).and_then(|at| data.split_at_checked(at))
    {
        filled.extend(before.iter().chain(value.as_bytes()));
        data = rest.get(placeholder.len()..).unwrap_or_default();
    }
    filled.extend(data);
    filled
}

fn find(data: &[u8], text: &str) -> Option<usize> {
    data.windows(text.len())
        .position(|window| window == text.as_bytes())
}

fn escaped(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::Call;

    fn machine(name: &str) -> Meta {
        Meta {
            key: ObjectKey::new("n", name),
            uid: name.into(),
            ..Meta::default()
        }
    }

    #[test]
    fn the_first_id_is_gardeners_and_a_short_name_has_one_too() {
        assert_eq!(id(&machine("pool-abcde"), 0), "616263");
        assert_eq!(id(&machine("a"), 0).len(), 6);
        assert_ne!(id(&machine("pool-abcde"), 1), id(&machine("pool-abcxy"), 1));
    }

    #[test]
    fn placeholders_are_filled_in_plain_or_escaped_and_other_bytes_stay() {
        let token = Sensitive::new("id.secret");
        for (data, filled) in [
            (
                &b"\xff<<MACHINE_NAME>> <<BOOTSTRAP_TOKEN>><<MACHINE_NAME>>"[..],
                &b"\xffm-1 id.secretm-1"[..],
            ),
            (
                b"data:,%3C%3CBOOTSTRAP_TOKEN%3E%3E%0A",
                b"data:,id.secret%0A",
            ),
        ] {
            let data = Sensitive::new(data);
            assert!(wants_token(&data));
            assert_eq!(fill_in(&data, "m-1", Some(&token)).expose(), filled);
        }
        assert!(!wants_token(&Sensitive::new("<<MACHINE_NAME>>")));
    }

    /// The API server's reply to a create.
    fn stored(request: KubeRequest) -> Reply {
        use base64::prelude::{BASE64_STANDARD, Engine};
        let KubeRequest::Call(Call {
            method: Method::Create(mut secret),
            ..
        }) = request
        else {
            panic!("not a create: {request:?}");
        };
        for (key, value) in secret["stringData"].as_object().unwrap().clone() {
            secret["data"][key] = BASE64_STANDARD.encode(value.as_str().unwrap()).into();
        }
        Reply::Done(Sensitive::new(secret.to_string()))
    }

    #[test]
    fn a_token_is_renewed_without_a_patch_and_keeps_its_value() {
        let (machine, life) = (machine("pool-abcde"), Duration::from_mins(20));
        let (start, late) = (Time::EPOCH, Time::EPOCH + life);
        // The token cleaner may have been first.
        for deleted in [Reply::Done(Sensitive::default()), Reply::NotFound] {
            let mut token = Token::NEW;
            let made = stored(token.obtain(&machine, &[], life, start));
            token.hear(made, &machine).unwrap();
            let first = token.value(life, start).unwrap().expose().to_vec();
            assert!(token.value(life, late).is_none());

            let request = token.obtain(&machine, &[], life, late);
            assert!(matches!(
                request,
                KubeRequest::Call(Call {
                    method: Method::Delete(_),
                    ..
                })
            ));
            token.hear(deleted, &machine).unwrap();
            token.obtain(&machine, &[], life, late);
            assert!(token.hear(Reply::Failed("lost".into()), &machine).is_err());
            let made = stored(token.obtain(&machine, &[], life, late));
            token.hear(made, &machine).unwrap();
            assert_eq!(token.value(life, late).unwrap().expose(), first);
        }
    }
}
