//! Real Machines, and a made-up one for each template, as their reconciler identifies them.

use super::family::{Machine, Roster};
use super::session::Session;
use super::snapshot::Snapshot;
use crate::api::inspect::{Identity, Sample, Unread};

pub struct Trial {
    pub origin: String,
    pub is_bare: bool,
    pub faults: Vec<String>,
    pub machine: Machine,
}

impl Trial {
    /// Fails with a line that names the template.
    pub fn new(sample: Sample, session: &Session, snapshot: &Snapshot<'_>) -> Result<Self, String> {
        let Sample {
            origin,
            mut machine,
            companions,
            is_bare,
            faults,
        } = sample;
        companions
            .iter()
            .for_each(|(resource, object)| snapshot.pretend(*resource, object));
        if let Some(metadata) = machine
            .get_mut("metadata")
            .and_then(|it| it.as_object_mut())
        {
            metadata.insert("uid".into(), uuid::Uuid::new_v4().to_string().into());
        }
        match (session.family.parse)(&machine.to_string()) {
            Ok(machine) => Ok(Self {
                origin,
                is_bare,
                faults,
                machine,
            }),
            Err(error) => {
                let cause = faults.into_iter().next().unwrap_or(error.to_string());
                Err(format!("{origin} cannot be read: {cause}"))
            }
        }
    }
}

/// Those that the selector matches, and a line for all that could not be read.
pub async fn trials(session: &Session, snapshot: &Snapshot<'_>) -> (Vec<Trial>, Vec<String>) {
    let ((templates, mut unread), mut trials) = (session.templates().await, Vec::new());
    for sample in (session.family.samples)(&templates) {
        match Trial::new(sample, session, snapshot) {
            Ok(trial) => trials.push(trial),
            Err(problem) => unread.push(problem),
        }
    }
    trials.retain(|trial| session.is_about(&trial.machine));
    (trials, unread)
}

pub struct Identified<'a> {
    /// The kind and name of the Machine, or of its template.
    pub title: String,
    pub machine: &'a Machine,
    pub identity: Result<Identity, Unread>,
}

/// The Machines that the session is about, and then the trials.
pub async fn identify<'a>(
    session: &Session,
    snapshot: &Snapshot<'_>,
    roster: &'a Roster,
    trials: impl Iterator<Item = &'a Trial>,
) -> (Vec<Identified<'a>>, Vec<Identified<'a>>) {
    let kind = session.family.resource.kind;
    let real = roster.machines.iter().filter(|it| session.is_about(it));
    let mut all: Vec<_> = real
        .map(|it| (format!("{kind} {}", it.meta.key), it))
        .collect();
    let count = all.len();
    all.extend(trials.map(|trial| (trial.origin.clone(), &trial.machine)));
    let one = |(title, machine): &(String, &'a Machine)| Identified {
        title: title.clone(),
        machine,
        identity: machine.reconciler.identity(&snapshot.view(roster, machine)),
    };
    let mut real: Vec<_> = snapshot.settle(|| all.iter().map(one).collect()).await;
    let made_up = real.split_off(count);
    (real, made_up)
}
