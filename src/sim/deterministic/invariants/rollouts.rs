//! A rolling set replaces only what has drifted, within its bounds, and in the end all of it.
//!
//! drover may act on any version of a set or a Node since [`Record::known`], so the most lenient
//! counts. What drover has itself done to Machines, it must know at once.

use std::time::Duration;

use serde_json::Value;

use super::pool::{Bounds, Pool, Terms};
use super::record::{Life, Record};
use crate::sim::apiserver::Change;
use crate::sim::deterministic::history::{Action, Hold};
use crate::sim::deterministic::objects::*;
use crate::sim::deterministic::report::{Promise, Verdict};
use crate::sim::objects::condition;

/// One set, in every way that drover may see it.
struct View<'a> {
    record: &'a Record<'a>,
    key: &'a str,
    pool: &'a Pool,
    known: Duration,
    terms: Vec<&'a Terms>,
}

impl<'a> View<'a> {
    fn of(record: &'a Record, key: &'a str, known: Duration) -> Option<Self> {
        let pool = record.pools.get(key)?;
        Some(Self {
            terms: pool.terms_since(known),
            record,
            key,
            pool,
            known,
        })
    }

    /// All that it ever had.
    fn lives(&self) -> impl Iterator<Item = &'a Life> {
        (self.record.lives.values()).filter(|it| it.pool == self.key)
    }

    fn staying(&self) -> impl Iterator<Item = &'a Life> {
        self.lives().filter(|it| it.unwanted.since().is_none())
    }

    fn may_have_drifted(&self, life: &Life) -> bool {
        life.was_respecified || self.terms.iter().any(|it| life.make != it.make)
    }

    fn has_drifted(&self, life: &Life) -> bool {
        self.terms.iter().all(|it| differs(life, it))
    }

    /// Otherwise it is scaled as any other set.
    fn has_work(&self, terms: &Terms) -> bool {
        self.staying().any(|life| {
            differs(life, terms)
                && !life.is_control_plane.ever_since(self.known)
                && !life.paused.ever_since(self.known)
        })
    }

    /// `None` unless it has been rolling all along, with no restore to undo what drover did.
    fn bounds(&self) -> Option<Vec<Bounds>> {
        let all = self.terms.iter().map(|it| it.bounds);
        Option::from_iter(all).filter(|_| self.record.restored < Some(self.known))
    }

    fn is_halted(&self) -> bool {
        let halts = |it| matches!(it, Action::Hold(hold) if hold != Hold::Remediation);
        self.terms.iter().all(|it| it.is_paused) || self.record.in_force(self.known, halts)
    }

    fn may_be_available(&self, life: &Life) -> bool {
        let linked = (life.object.as_ref()).map(|it| word(it, &["status", "nodeRef", "name"]));
        let mut nodes = linked
            .into_iter()
            .filter_map(|it| self.record.nodes.get(it));
        let is_ready =
            life.well.ever_since(self.known) || nodes.any(|it| it.ready.ever_since(self.known));
        is_ready && !life.was_retired && !life.unwanted.throughout(self.known)
    }

    /// Whether its surplus may be one that somebody asked it to shed.
    fn may_shrink(&self) -> bool {
        let surplus = self.pool.has_surplus;
        surplus.ever_since(self.known) && self.pool.shrunk >= surplus.began()
    }

    fn judge_create(&self, machine: &str) -> Verdict {
        let (key, Some(bounds)) = (self.key, self.bounds()) else {
            return Ok(());
        };
        let staying = self.staying().count() as u64;
        if self.terms.iter().all(|it| staying >= it.replicas) {
            let mut lately = self
                .lives()
                .filter(|it| !it.unwanted.throughout(self.known));
            Promise::Drift.is_broken_if(!lately.any(|it| self.may_have_drifted(it)), || {
                format!("{machine} is made, and no Machine of {key} has drifted")
            })?;
            Promise::HandsOff.is_broken_if(self.is_halted(), || {
                format!("{machine} is made despite a pause or a hold of the rollout")
            })?;
        }
        let all = self.lives().filter(|it| it.object.is_some()).count() as u64;
        let has_room = bounds
            .iter()
            .any(|it| all < it.most || staying < it.least_available);
        let is_plain = (self.terms.iter()).any(|it| staying < it.replicas && !self.has_work(it));
        Promise::MaxSurge.is_broken_if(!has_room && !is_plain, || {
            format!("{machine} is made, and {key} has {all} Machines already")
        })
    }

    fn judge_delete(&self, life: &Life, machine: &str) -> Verdict {
        let is_unasked = life.well.throughout(self.known)
            && !self.record.has_misled(life)
            && !(life.marked.ever() && self.may_shrink());
        let (key, Some(bounds)) = (self.key, self.bounds().filter(|_| is_unasked)) else {
            return Ok(());
        };
        if !self.may_shrink() {
            let is_kept = life.is_control_plane.throughout(self.known)
                || (self.is_halted() && !self.pool.has_surplus.ever_since(self.known))
                || self.record.is_blind(life);
            Promise::HandsOff.is_broken_if(is_kept, || {
                format!("{machine} is rolled despite its role, a pause, a hold or a refused watch")
            })?;
        }
        // A set can remove no paused Machine, whatever its state.
        let counts = |it: &&Life| self.may_be_available(it) || it.paused.ever_since(self.known);
        let left = (self.lives().filter(counts).count() as u64).saturating_sub(1);
        let is_plain = self.may_shrink() && self.terms.iter().any(|it| !self.has_work(it));
        let is_short = bounds.iter().all(|it| left < it.least_available);
        Promise::MaxUnavailable.is_broken_if(is_short && !is_plain, || {
            format!("{machine} goes, and leaves {key} {left} available Machines")
        })
    }

    fn judge_settled(&self) -> Verdict {
        let (key, set) = (self.key, &self.pool.object);
        let is_shown = condition(set, "Drifted").is_some_and(|it| word(it, &["status"]) == "True");
        let is_wrong = match is_shown {
            true => !self.staying().any(|it| self.may_have_drifted(it)),
            false => self.staying().any(|it| self.has_drifted(it)),
        };
        Promise::Drift.is_broken_if(is_wrong, || format!("{key} shows Drifted={is_shown}"))?;
        if self.terms.iter().any(|it| it.bounds.is_none()) {
            return Ok(());
        }
        let template = field(set, &["spec", "template"]);
        let team = |it| field(it, &["spec", "metadata", "labels", TEAM]);
        let is_behind = |life: &&'a Life| {
            let has_other_team =
                |it: &'a _| !team(template).is_null() && team(it) != team(template);
            self.has_drifted(life) || life.object.as_deref().is_some_and(has_other_team)
        };
        let behind = self.staying().filter(is_behind).count();
        Promise::Converges.is_broken_if(behind > 0, || {
            format!("{key} has {behind} Machines of an earlier template")
        })
    }
}

fn differs(life: &Life, terms: &Terms) -> bool {
    !life.was_respecified && !life.make.suits(&terms.make, &life.vms)
}

/// drover has changed an object.
pub fn judge_write(record: &Record, Change { old, new, .. }: &Change) -> Verdict {
    let Some(object) = old.as_ref().or(new.as_ref()) else {
        return Ok(());
    };
    let view = View::of(record, label(object, POOL), record.known());
    match (kind(object), old, new, view) {
        ("MachineSet", Some(old), Some(new), _) => judge_set(record, old, new),
        ("Machine", None, _, Some(view)) => view.judge_create(name(object)),
        ("Machine", Some(old), _, Some(view))
            if !is_deleting(old) && new.as_deref().is_none_or(is_deleting) =>
        {
            let life = record.lives.get(name(old));
            life.map_or(Ok(()), |life| view.judge_delete(life, name(old)))
        }
        _ => Ok(()),
    }
}

fn judge_set(record: &Record, old: &Value, new: &Value) -> Verdict {
    let key = name(old);
    let has_mark = (record.lives.values()).any(|it| it.pool == key && it.marked.ever());
    let is_edited = |it| annotation(old, it) != annotation(new, it);
    let is_changed = field(old, &["spec"]) != field(new, &["spec"])
        || [STRATEGY, MAX_SURGE, MAX_UNAVAILABLE, FALLBACKS]
            .into_iter()
            .any(is_edited)
        || (is_edited(ROLLOUT_PAUSED) && !(has_mark && has_annotation(new, ROLLOUT_PAUSED)));
    Promise::NoLostEdit.is_broken_if(is_changed, || {
        format!("a write changes what {key} asks for")
    })
}

/// Whether a rollout may be what deletes this Machine. That needs no other cause, nor the brake.
pub fn may_replace(record: &Record, life: &Life) -> bool {
    View::of(record, &life.pool, record.known()).is_some_and(|view| {
        view.terms.iter().any(|it| it.bounds.is_some())
            && (view.may_have_drifted(life) || life.marked.ever())
    })
}

pub fn judge_settled(record: &Record) -> Verdict {
    let mut views = (record.pools.keys()).filter_map(|key| View::of(record, key, Duration::MAX));
    views.try_for_each(|view| view.judge_settled())
}
