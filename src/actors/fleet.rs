//! The actor that owns what spans Machines: the brake and the turns. It is rebuilt from the objects at each start.

use std::collections::HashMap;
use std::rc::Rc;

use actix::{Actor, AsyncContext, Context, Handler, Message, Recipient};

use super::hub::{Hub, Vital};
use crate::api::{FleetMember, Input, Object, Suspicion, Terms};
use crate::fleet::brake::{Brake, Cause, Hold};
use crate::fleet::turns::{Standing, Turns};
use crate::model::{Text, Time};

/// A Machine has come, changed fleets or, with no fleet, gone.
pub struct Membership {
    pub uid: Text,
    pub fleet: Option<Text>,
    pub lost_at: Option<Time>,
    pub standing: Option<Standing>,
    /// An earlier process left it held by the brake.
    pub was_held: bool,
}

impl Membership {
    /// `None` if nothing has changed that the brake counts by.
    pub fn news<M: Object + FleetMember>(old: Option<&M>, new: &M) -> Option<Self> {
        let place = |machine: &M| (machine.fleet(), machine.lost_at(), machine.standing());
        old.is_none_or(|old| place(old) != place(new))
            .then(|| Self {
                uid: new.meta().uid.clone(),
                fleet: new.fleet(),
                lost_at: new.lost_at(),
                standing: new.standing(),
                was_held: old.is_none() && new.shows_hold(),
            })
    }

    pub fn gone(uid: &Text) -> Self {
        Self {
            uid: uid.clone(),
            fleet: None,
            lost_at: None,
            standing: None,
            was_held: false,
        }
    }
}

/// How near drover is to giving a Machine up. While it is due, the Machine's actor hears each new
/// verdict, and so does `asker`.
pub struct Suspect {
    pub uid: Text,
    pub cause: Cause,
    pub suspicion: Suspicion,
    pub terms: Terms,
    pub asker: Option<Recipient<Verdict>>,
}

pub struct Verdict {
    pub uid: Text,
    pub consent: Result<(), Hold>,
}

impl Message for Membership {
    type Result = ();
}

impl Message for Suspect {
    type Result = ();
}

impl Message for Verdict {
    type Result = ();
}

pub struct Fleet {
    hub: Rc<Hub>,
    brake: Brake,
    turns: Turns,
    due: HashMap<(Text, Cause), Due>,
    _vital: Vital,
}

#[derive(Default)]
struct Due {
    terms: Terms,
    asker: Option<Recipient<Verdict>>,
    told: Option<Result<(), Hold>>,
}

impl Actor for Fleet {
    type Context = Context<Self>;

    /// Verdicts come on a timer, so that Machines lost together are all counted before one is let go.
    fn started(&mut self, context: &mut Context<Self>) {
        context.run_interval(self.hub.policy.timeouts.poll, |fleet, _| fleet.judge());
    }
}

impl Fleet {
    pub fn new(hub: Rc<Hub>) -> Self {
        Self {
            hub,
            brake: Brake::default(),
            turns: Turns::default(),
            due: HashMap::new(),
            _vital: Vital,
        }
    }

    fn judge(&mut self) {
        let (now, policy) = (self.hub.now(), &self.hub.policy.brake);
        self.brake.tick(now, policy);
        let on_hold = self.hub.mandate().policy.hold.on_remediation();
        for ((uid, cause), due) in self
            .due
            .iter_mut()
            .filter(|(_, due)| due.told != Some(Ok(())))
        {
            let Terms {
                calm,
                in_turn,
                released,
            } = due.terms;
            // A Machine that is held stays with the brake, which must hear how long the trouble lasts.
            let waits = in_turn && !self.turns.is_free_for(uid);
            if on_hold.is_none() && waits && (released || !self.brake.is_exceeded(uid, policy)) {
                if due.told.take().is_some() {
                    self.hub.tell(uid, Input::Brake(*cause, None));
                }
                continue;
            }
            let consent = if let Some(what) = on_hold {
                Err(Hold::Operator(what))
            } else if released {
                Ok(())
            } else {
                self.brake.ask(uid, calm, now, policy)
            };
            match consent {
                Ok(()) if waits => continue,
                Ok(()) if in_turn => self.turns.take(uid),
                _ => {}
            }
            if due.told.replace(consent.clone()).as_ref() != Some(&consent) {
                self.hub
                    .tell(uid, Input::Brake(*cause, Some(consent.clone())));
                due.asker.iter().for_each(|asker| {
                    asker.do_send(Verdict {
                        uid: uid.clone(),
                        consent: consent.clone(),
                    })
                });
            }
        }
        self.hub
            .metrics
            .brake_held
            .set(i64::try_from(self.brake.held()).unwrap_or(i64::MAX));
    }
}

impl Handler<Membership> for Fleet {
    type Result = ();

    fn handle(
        &mut self,
        Membership {
            uid,
            fleet,
            lost_at,
            standing,
            was_held,
        }: Membership,
        _: &mut Context<Self>,
    ) {
        self.turns.observe(&uid, standing);
        let Some(fleet) = fleet else {
            for cause in [Cause::MissingInstance, Cause::Unhealthy] {
                self.due.remove(&(uid.clone(), cause));
            }
            return self.brake.forget(&uid);
        };
        self.brake.enrol(&fleet, &uid);
        if was_held {
            self.brake.resume_hold(&uid, self.hub.now());
        }
        lost_at
            .into_iter()
            .for_each(|at| self.brake.remember(&uid, at));
    }
}

impl Handler<Suspect> for Fleet {
    type Result = ();

    fn handle(
        &mut self,
        Suspect {
            uid,
            cause,
            suspicion,
            terms,
            asker,
        }: Suspect,
        _: &mut Context<Self>,
    ) {
        match suspicion {
            Suspicion::None => self.brake.clear(&uid, cause),
            Suspicion::Pending | Suspicion::Due => self.brake.suspect(&uid, cause),
        }
        let key = (uid, cause);
        if suspicion == Suspicion::Due {
            let due = self.due.entry(key).or_default();
            (due.terms, due.asker) = (terms, asker);
        } else if self.due.remove(&key).is_some() {
            self.turns.release(&key.0);
            self.hub.tell(&key.0, Input::Brake(cause, None));
        }
    }
}
