//! The sorts of wait, told apart as far as their ways out differ.

use serde::{Deserialize, Serialize};

use super::{Blocked, ErrorClass};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Obstacle {
    Missing,
    Invalid,
    Quota,
    Capacity,
    Credentials,
    /// A call to the cloud failed for another cause, or for one that was not stored.
    CloudCall,
    Protected,
    Foreign,
    NameTaken,
    Disputed,
    WrongAccount,
    LagWindow,
    Hook,
    Drain,
    DrainFailed,
    DrainCap,
    Brake,
    Held,
    InPlaceUpdate,
    InPlaceUpdateFailed,
    // No `Blocked` stands for the rest.
    Budget,
    Excluded,
    RateLimit,
    WriteFailed,
    NoLeader,
    Paused,
    ClusterApi,
    OtherController,
    Finalizer,
    NoNode,
    NotRunning,
    Unhealthy,
    Lost,
    Preserved,
    InProgress,
    /// Another release's.
    #[serde(other)]
    Unknown,
}

impl From<&Blocked> for Obstacle {
    fn from(blocked: &Blocked) -> Self {
        match blocked {
            Blocked::Missing(_) => Self::Missing,
            Blocked::Invalid(_) => Self::Invalid,
            Blocked::Lookup(error)
            | Blocked::Create(error)
            | Blocked::Update(error)
            | Blocked::Delete(error) => match error.class {
                ErrorClass::Quota => Self::Quota,
                ErrorClass::Capacity => Self::Capacity,
                ErrorClass::Auth => Self::Credentials,
                ErrorClass::InvalidConfig => Self::Invalid,
                _ => Self::CloudCall,
            },
            Blocked::Protected(_) => Self::Protected,
            Blocked::Foreign(_) => Self::Foreign,
            Blocked::NameTaken(_) => Self::NameTaken,
            Blocked::Disputed(_) => Self::Disputed,
            Blocked::WrongAccount(_) => Self::WrongAccount,
            Blocked::LagWindow => Self::LagWindow,
            Blocked::Hook(_) => Self::Hook,
            Blocked::Drain(_) => Self::Drain,
            Blocked::DrainFailed(_) => Self::DrainFailed,
            Blocked::DrainCap => Self::DrainCap,
            Blocked::Brake(_) => Self::Brake,
            Blocked::Held(_) => Self::Held,
            Blocked::InPlaceUpdate(_) => Self::InPlaceUpdate,
            Blocked::InPlaceUpdateFailed(_) => Self::InPlaceUpdateFailed,
        }
    }
}

impl Obstacle {
    /// A status stores only the reason, which some obstacles share.
    pub fn of_reason(reason: &str) -> Self {
        match reason {
            "MissingObject" => Self::Missing,
            "InvalidConfiguration" => Self::Invalid,
            "LookupFailed" | "CreateFailed" | "UpdateFailed" | "DeleteFailed" | "Warning" => {
                Self::CloudCall
            }
            "DeletionProtection" => Self::Protected,
            "ForeignInstance" => Self::Foreign,
            "DisputedInstance" => Self::Disputed,
            "AccountUnproven" => Self::WrongAccount,
            "LagWindow" => Self::LagWindow,
            "LifecycleHook" => Self::Hook,
            "Drain" => Self::Drain,
            Blocked::BRAKE_REASON => Self::Brake,
            "Held" => Self::Held,
            "InPlaceUpdate" => Self::InPlaceUpdate,
            "InPlaceUpdateFailed" => Self::InPlaceUpdateFailed,
            "DisruptionBudget" => Self::Budget,
            "Excluded" => Self::Excluded,
            "RateLimit" => Self::RateLimit,
            "WriteFailed" => Self::WriteFailed,
            "NoLeader" => Self::NoLeader,
            "Paused" => Self::Paused,
            "ClusterApi" => Self::ClusterApi,
            "OtherController" => Self::OtherController,
            "Finalizer" => Self::Finalizer,
            "NoNode" => Self::NoNode,
            "NotRunning" => Self::NotRunning,
            "Unhealthy" => Self::Unhealthy,
            "MissingInstance" | "Failed" => Self::Lost,
            "Preserved" => Self::Preserved,
            "InProgress" => Self::InProgress,
            _ => Self::Unknown,
        }
    }

    /// Whether sound Machines meet it too, so that only its age tells of trouble.
    pub fn is_routine(self) -> bool {
        use Obstacle::*;
        matches!(
            self,
            InProgress | InPlaceUpdate | ClusterApi | NoNode | Finalizer
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{CloudError, Holds, Wait};

    #[test]
    fn every_stored_reason_is_known_and_a_live_one_is_more_exact() {
        use Blocked::*;
        let error = || CloudError::new(ErrorClass::Busy, "Code", "it mentions a quota");
        let calls = [Lookup, Create, Update, Delete].map(|it| it(error()));
        let texts = [
            Missing,
            Invalid,
            Hook,
            Drain,
            Brake,
            InPlaceUpdate,
            InPlaceUpdateFailed,
        ];
        let ids = [Protected, Foreign, Disputed, WrongAccount].map(|it| it("i".into()));
        let all = calls.into_iter().chain(texts.map(|it| it(String::new())));
        for blocked in all.chain(ids).chain([LagWindow, Holds::ALL]) {
            assert_eq!(Obstacle::of_reason(blocked.reason()), (&blocked).into());
        }
        let quota = Create(error().with_class(ErrorClass::Quota));
        for (blocked, live, stored) in [
            (quota, Obstacle::Quota, Obstacle::CloudCall),
            (
                DrainFailed(String::new()),
                Obstacle::DrainFailed,
                Obstacle::Drain,
            ),
            (DrainCap, Obstacle::DrainCap, Obstacle::Drain),
            (
                NameTaken("i".into()),
                Obstacle::NameTaken,
                Obstacle::Foreign,
            ),
        ] {
            let sent = serde_json::to_string(&Wait::from(&blocked)).unwrap();
            assert_eq!(
                serde_json::from_str::<Wait>(&sent).unwrap().obstacle(),
                live
            );
            assert_eq!(Wait::new(blocked.reason(), "").obstacle(), stored);
        }
    }
}
