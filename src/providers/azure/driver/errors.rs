//! Azure's error codes, as the classes that the engine acts on.

use serde::Deserialize;

use super::wire;
use crate::cloud::errors::{Classes, class_of, scrub};
use crate::cloud::transport::Response;
use crate::model::ErrorClass::*;
use crate::model::{CloudError, Origin, Text};
use crate::system::headers::retry_after;

/// Only codes with one meaning are here. `Conflict` and `OperationNotAllowed` have many.
const CLASSES: Classes = &[
    (
        Busy,
        "RetryableError* AnotherOperationInProgress NicReservedForAnotherVm NicInUse \
         PublicIPAddressInUse PublicIPAddressCannotBeDeleted ReferencedResourceNotProvisioned \
         ResourceGroupBeingDeleted",
    ),
    (Throttled(None), "TooManyRequests *Throttled RateLimiting"),
    (
        Capacity,
        "*AllocationFailed Overconstrained*AllocationRequest SkuNotAvailable SubnetIsFull",
    ),
    (Quota, "*QuotaExceeded *CountLimitReached"),
    // A subscription that the credentials cannot see is a 404 too, and says nothing of a VM.
    (
        Auth,
        "*AuthorizationFailed AuthenticationFailed InvalidAuthenticationToken* \
         ExpiredAuthenticationToken AccessDenied SubscriptionNotFound InvalidSubscriptionId \
         *DisabledSubscription MissingSubscriptionRegistration RequestDisallowedByPolicy ScopeLocked",
    ),
    (
        NotFound,
        "NotFound ResourceNotFound ResourceGroupNotFound ParentResourceNotFound",
    ),
    (AlreadyUsed, "PreconditionFailed PropertyChangeNotAllowed"),
    (
        InvalidConfig,
        "InvalidParameter InvalidResourceReference InvalidResourceName InvalidRequestFormat \
         InvalidRequestContent InvalidTag* InvalidDomainNameLabel BadRequest LinkedInvalidPropertyId \
         *ImageNotFound LocationNotAvailableForResourceType VMMarketplaceInvalidInput \
         MarketplacePurchaseEligibilityFailed ResourcePurchaseValidationFailed \
         VMSizeIsNotPermittedToEnableAcceleratedNetworking",
    ),
];

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Refusal {
    pub code: Text,
    pub message: String,
    pub details: Vec<Refusal>,
}

#[derive(Default, Deserialize)]
struct Body {
    error: Refusal,
}

impl Refusal {
    /// A detail stands in for a code that says nothing.
    fn error(&self, hidden: &[&str]) -> CloudError {
        let all = || std::iter::once(self).chain(&self.details);
        let known = all().find_map(|it| Some((class_of(&it.code, CLASSES)?, it)));
        let (class, cause) = known.unwrap_or((Unrecognised, self));
        let says = |words| cause.message.to_lowercase().contains(words);
        let is_quota = cause.code == "OperationNotAllowed" && says("quota");
        let message = match scrub(&cause.message, hidden.iter().copied()) {
            message if message.is_empty() => "Azure gave no reason".into(),
            message => message,
        };
        let mut error =
            CloudError::new(if is_quota { Quota } else { class }, &*cause.code, message);
        error.unavailable |= cause.code == "BadRequest" && says("not supported");
        error
    }

    /// As the end of an operation, which is neither throttled nor in doubt.
    pub fn late(&self) -> CloudError {
        let mut error = self.error(&[]).recast(Throttled(None), Busy);
        if error.code.is_empty() {
            error.code = "OperationFailed".into();
        }
        CloudError {
            origin: Origin::Operation,
            ..error
        }
    }
}

/// The error of a reply that was not a success. No message repeats what is `hidden`.
pub fn immediate(reply: &Response, hidden: &[&str]) -> CloudError {
    let Body { error } = wire::parse(&reply.body).unwrap_or_default();
    let (mut error, status) = (error.error(hidden), reply.status.as_u16());
    if error.code.is_empty() {
        error.code = format!("Http{status}").into();
    }
    let class = match (status, error.class) {
        (408 | 500.., _) => OutcomeUnknown,
        // A lock on one resource, which is no reason to slow down.
        (429, Busy) => Busy,
        (429, _) | (_, Throttled(_)) => {
            error.unavailable = false;
            Throttled(retry_after(&reply.headers))
        }
        (401, Unrecognised) => Auth,
        (412, Unrecognised) => AlreadyUsed,
        (_, class) => class,
    };
    error.with_class(class)
}

#[derive(Deserialize)]
struct OauthRefusal {
    error: Text,
    #[serde(default)]
    error_description: String,
}

/// The error of a token service.
pub fn token_refusal(reply: &Response, hidden: &[&str]) -> CloudError {
    let error = immediate(reply, hidden);
    let (code, message) = match wire::parse::<OauthRefusal>(&reply.body) {
        _ if error.is_transient() => return error,
        Some(refusal) => (refusal.error, refusal.error_description),
        None => (error.code, error.message),
    };
    // What follows differs each time.
    let lasting = message.split("Trace ID").next().unwrap_or_default();
    CloudError::new(
        Auth,
        format!("Token.{code}"),
        scrub(lasting, hidden.iter().copied()),
    )
    .prefixed("no access token was granted:")
}

/// Whether the credentials are sound, and may not make this one call.
pub fn is_denial(error: &CloudError) -> bool {
    matches!(
        &*error.code,
        "AuthorizationFailed" | "AccessDenied" | "Forbidden" | "Http403"
    )
}

pub fn invalid(message: impl Into<String>) -> CloudError {
    CloudError::new(InvalidConfig, "InvalidConfiguration", message)
}

/// A part that is held by the Machine's VM shows that, though a read of the VM may lag.
pub fn vm_exists(machine: &str) -> CloudError {
    CloudError::new(AlreadyUsed, "VmExists", format!("VM {machine} exists"))
}

/// A part has the name that a Machine's needs, or is held after all.
pub fn in_use(message: String) -> CloudError {
    CloudError::new(Busy, "PartInUse", message)
}
