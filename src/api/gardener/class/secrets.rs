//! Merges a class's two Secrets into credentials and user data.

use std::collections::BTreeMap;

use super::Class;
use crate::api::gardener::provider::{Aliases, Rules};
use crate::model::{Fault, ObjectKey, Secret, Sensitive, Shared};

const USER_DATA: Aliases = &["userData"];

#[derive(Debug)]
pub struct Merged {
    /// The credential keys alone, so that a change of user data makes no new scope.
    pub credentials: Result<Shared<Secret>, Vec<Fault>>,
    pub user_data: Result<Sensitive, Fault>,
}

impl Class {
    /// Takes the Secrets that `secret_ref` and `credentials_ref` name, where they exist. The second
    /// wins a key that both have.
    pub fn merge_secrets(&self, secret: Option<&Secret>, credentials: Option<&Secret>) -> Merged {
        let sources = Sources {
            class: self,
            named: [
                (self.secret_ref.as_ref(), secret),
                (self.credentials_ref.as_ref(), credentials),
            ],
        };
        let user_data = sources.find(USER_DATA).map(|(_, _, value)| value.clone());
        Merged {
            credentials: sources.credentials(),
            user_data: user_data.ok_or_else(|| sources.lack(USER_DATA)),
        }
    }
}

struct Sources<'a> {
    class: &'a Class,
    named: [(Option<&'a ObjectKey>, Option<&'a Secret>); 2],
}

impl<'a> Sources<'a> {
    /// The winning Secret, key and value. A blank value is no value.
    fn find(&self, aliases: Aliases) -> Option<(&'a ObjectKey, &'static str, &'a Sensitive)> {
        aliases.iter().find_map(|alias| {
            let mut secrets = self.named.iter().rev().filter_map(|(_, secret)| *secret);
            secrets.find_map(|secret| {
                let alike = secret.data.iter();
                let alike = alike.filter(|(key, _)| key.eq_ignore_ascii_case(alias));
                let exact = secret.data.get(*alias).into_iter();
                let mut values = exact.chain(alike.map(|(_, value)| value));
                let value = values.find(|value| !value.expose().trim_ascii().is_empty())?;
                Some((&secret.key, *alias, value))
            })
        })
    }

    fn credentials(&self) -> Result<Shared<Secret>, Vec<Fault>> {
        let vendor = self.class.vendor;
        let required = vendor.map(|it| it.required_keys).unwrap_or_default();
        let optional = vendor.map(|it| it.optional_keys).unwrap_or_default();
        let lacking = required.iter().filter(|keys| self.find(keys).is_none());
        let mut faults: Vec<Fault> = lacking.map(|keys| self.lack(keys)).collect();
        if faults.is_empty()
            && self.class.kind.rules() == Rules::Legacy
            && let [_, (Some(key), None)] = self.named
        {
            let problem = format!("secret {key} does not exist; create it");
            faults.push(Fault::new("spec.credentialsSecretRef", problem));
        }
        if !faults.is_empty() {
            return Err(faults);
        }
        let found = required.iter().chain(optional);
        let found: Vec<_> = found.filter_map(|keys| self.find(keys)).collect();
        let data = found
            .iter()
            .map(|(_, key, value)| ((*key).into(), Sensitive::new(value.expose().trim_ascii())));
        let source = found.first().map(|(source, ..)| ObjectKey::clone(source));
        let secret = Secret {
            key: source.unwrap_or_default(),
            data: BTreeMap::from_iter(data),
        };
        let check = vendor.and_then(|it| it.check_credentials);
        let problems = check.into_iter().flat_map(|check| check(&secret));
        faults.extend(problems.map(|it| self.fault(format!("secret {} {it}", secret.key))));
        match faults.is_empty() {
            true => Ok(Shared::new(secret)),
            false => Err(faults),
        }
    }

    fn lack(&self, aliases: Aliases) -> Fault {
        let places = self.named.iter().filter_map(|named| match named {
            (Some(key), Some(_)) => Some(format!("secret {key}")),
            (Some(key), None) => Some(format!("secret {key} (which does not exist)")),
            (None, _) => None,
        });
        let (keys, places) = (aliases.join(" or "), Vec::from_iter(places).join(" or "));
        let problem = match places.is_empty() {
            true => format!("must name a Secret with the key {keys}"),
            false => format!("needs the key {keys} in {places}"),
        };
        self.fault(problem)
    }

    fn fault(&self, problem: String) -> Fault {
        match self.class.kind.rules() {
            Rules::Current => Fault::new("secretRef", problem),
            Rules::Legacy => Fault::new("spec.secretRef", problem),
        }
    }
}
