//! Ways for a call to go wrong, by script or by chance.

use std::time::Duration;

use tokio::sync::watch;

use super::{Call, Refusal};

/// In no contract.
pub const UNKNOWN_CODE: &str = "NobodyHasSeenThis";
const UNKNOWN_STATUSES: [u16; 5] = [400, 403, 404, 409, 422];

#[derive(Clone, Debug)]
pub enum Fault {
    /// No effect, and this answer.
    Refuse(Refusal),
    /// The call takes effect, yet gets this answer.
    RefuseAfterEffect(Refusal),
    /// No effect and no reply.
    DropRequest,
    /// The call takes effect, and the connection closes with no reply.
    DropReply,
    /// The call takes effect once the gate is released, even if the caller has gone.
    HangBeforeEffect(Gate),
    /// The call takes effect, and its reply waits at the gate.
    HangAfterEffect(Gate),
    /// The call is carried out twice, and gets the second answer.
    Repeat,
}

impl Fault {
    pub fn code(status: u16, code: &str) -> Self {
        Self::Refuse(Refusal::new(status, code, "A simulated fault."))
    }

    pub fn throttle(status: u16, code: &str) -> Self {
        Self::Refuse(Refusal::throttling(status, code))
    }

    pub(in crate::sim) async fn around<T>(
        self,
        mut work: impl FnMut() -> Result<T, Refusal>,
    ) -> Option<Result<T, Refusal>> {
        match self {
            Self::Refuse(refusal) => Some(Err(refusal)),
            Self::RefuseAfterEffect(refusal) => Some(work().and(Err(refusal))),
            Self::DropRequest => None,
            Self::DropReply => {
                let _ = work();
                None
            }
            Self::HangBeforeEffect(gate) => {
                gate.pass().await;
                Some(work())
            }
            Self::HangAfterEffect(gate) => {
                let answer = work();
                gate.pass().await;
                Some(answer)
            }
            Self::Repeat => {
                let _ = work();
                Some(work())
            }
        }
    }
}

/// Holds calls until it is released. Clones share it.
#[derive(Clone, Debug, Default)]
pub struct Gate {
    arrivals: watch::Sender<usize>,
    open: watch::Sender<bool>,
}

impl Gate {
    fn opening_in(wait: Duration) -> Self {
        let gate = Self::default();
        let shut = gate.clone();
        tokio::spawn(async move {
            tokio::time::sleep(wait).await;
            gate.release();
        });
        shut
    }

    /// Returns once `calls` calls in all have come to the gate.
    pub async fn reached(&self, calls: usize) {
        let _ = self
            .arrivals
            .subscribe()
            .wait_for(|&arrivals| arrivals >= calls)
            .await;
    }

    /// Lets through the calls that wait, and all later ones.
    pub fn release(&self) {
        self.open.send_replace(true);
    }

    async fn pass(&self) {
        self.arrivals.send_modify(|arrivals| *arrivals += 1);
        let _ = self.open.subscribe().wait_for(|&open| open).await;
    }
}

/// A cloud's own words for the refusals that the core makes up.
#[derive(Clone, Debug)]
pub struct Dialect {
    pub throttled: Refusal,
    pub unavailable: Refusal,
}

/// The share of calls, from 0 to 1, that meets each fault.
#[derive(Clone, Copy, Debug, Default)]
pub struct FaultRates {
    pub throttle: f64,
    /// A server error, half the time after the call took effect.
    pub error: f64,
    pub lost_reply: f64,
    /// For up to [`longest_hang`](super::Settings::longest_hang), half the time before the call takes effect.
    pub hang: f64,
    /// A 4xx with a code that is in no contract, half the time after the call took effect.
    pub unknown_code: f64,
    /// The call is carried out twice.
    pub repeat: f64,
}

impl FaultRates {
    pub(in crate::sim) fn draw(&self, dialect: &Dialect, longest_hang: Duration) -> Option<Fault> {
        let mut chance = fastrand::f64();
        let mut meets = |share: f64| {
            chance -= share;
            chance < 0.0
        };
        let gate = || Gate::opening_in(longest_hang.mul_f64(fastrand::f64()));
        let unknown = || {
            let status = fastrand::choice(UNKNOWN_STATUSES).unwrap_or(400);
            Refusal::new(status, UNKNOWN_CODE, "A simulated fault.")
        };
        Some(if meets(self.throttle) {
            Fault::Refuse(dialect.throttled.clone())
        } else if meets(self.error / 2.0) {
            Fault::Refuse(dialect.unavailable.clone())
        } else if meets(self.error / 2.0) {
            Fault::RefuseAfterEffect(dialect.unavailable.clone())
        } else if meets(self.hang / 2.0) {
            Fault::HangBeforeEffect(gate())
        } else if meets(self.hang / 2.0) {
            Fault::HangAfterEffect(gate())
        } else if meets(self.unknown_code / 2.0) {
            Fault::Refuse(unknown())
        } else if meets(self.unknown_code / 2.0) {
            Fault::RefuseAfterEffect(unknown())
        } else if meets(self.repeat) {
            Fault::Repeat
        } else {
            return meets(self.lost_reply).then_some(Fault::DropReply);
        })
    }
}

/// Faults that wait for their calls. The oldest that fits goes first.
#[derive(Default)]
pub(super) struct Script(Vec<Line>);

struct Line {
    action: String,
    text: String,
    times: usize,
    fault: Fault,
}

impl Script {
    pub fn add(&mut self, action: &str, text: &str, times: usize, fault: Fault) {
        self.0.push(Line {
            action: action.into(),
            text: text.into(),
            times,
            fault,
        });
    }

    pub fn take(&mut self, call: &Call) -> Option<Fault> {
        let line = self.0.iter_mut().find(|line| {
            line.times > 0
                && (line.action == "*" || line.action == call.action)
                && (line.text.is_empty() || call.parameters.to_string().contains(&line.text))
        })?;
        line.times -= 1;
        Some(line.fault.clone())
    }
}
