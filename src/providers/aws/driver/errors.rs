//! What AWS's error codes mean, and how its messages are made safe to show.

use crate::cloud::errors::{Classes, class_of, fits, scrub};
use crate::model::CloudError;
use crate::model::ErrorClass::{self, *};

const CLASSES: Classes = &[
    (
        Throttled(None),
        "RequestLimitExceeded Throttling* EC2ThrottledException RequestThrottled*",
    ),
    (
        Capacity,
        "InsufficientInstanceCapacity InsufficientVolumeCapacity InsufficientAddressCapacity \
         InsufficientHostCapacity InsufficientCapacity InsufficientCapacityOnHost \
         InsufficientReservedInstanceCapacity InsufficientFreeAddressesInSubnet InsufficientCidrBlocks \
         ReservationCapacityExceeded Unsupported UnfulfillableCapacity SpotMaxPriceTooLow \
         UnsupportedHostConfiguration",
    ),
    (
        InvalidConfig,
        "FilterLimitExceeded TagLimitExceeded SecurityGroupsPerInterfaceLimitExceeded",
    ),
    (
        Quota,
        "*LimitExceeded MaxSpotInstanceCountExceeded TooManyTargets",
    ),
    (
        Busy,
        "IncorrectInstanceState IDPCommunicationError Client.InvalidHost.Occupied",
    ),
    (
        Auth,
        "UnauthorizedOperation AuthFailure* AccessDenied* InvalidClientTokenId SignatureDoesNotMatch \
         IncompleteSignature InvalidIdentityToken ExpiredToken* RequestExpired OptInRequired Blocked \
         PendingVerification",
    ),
    (TokenMismatch, "IdempotentParameterMismatch"),
    (AlreadyUsed, "IdempotentInstanceTerminated"),
    (DeleteBlocked, "OperationNotPermitted"),
    (
        NotFound,
        "InvalidInstanceID.NotFound InvalidVolume.NotFound InvalidNetworkInterfaceID.NotFound \
         LoadBalancerNotFound TargetGroupNotFound InvalidTarget InvalidInstance \
         Client.InvalidHostID.NotFound Client.InvalidHostId.NotFound",
    ),
    (
        InvalidConfig,
        "InvalidParameter* MissingParameter UnsupportedOperation InvalidUserData.Malformed \
         InvalidAMIID.* InvalidSubnet* InvalidGroup* InvalidKeyPair.NotFound \
         InvalidBlockDeviceMapping InvalidSnapshot* InvalidPlacementGroup* \
         InvalidCapacityReservationId.* InvalidHostID.* InvalidHostConfiguration",
    ),
];

pub fn classify(code: &str, server_error: bool) -> ErrorClass {
    match class_of(code, CLASSES).unwrap_or(Unrecognised) {
        // EC2 gives these a 5xx too.
        class @ (Throttled(_) | Capacity) => class,
        _ if server_error => OutcomeUnknown,
        class => class,
    }
}

/// Whether the credentials are sound, and may not send this one action.
pub fn is_denial(error: &CloudError) -> bool {
    fits("UnauthorizedOperation AccessDenied*", &error.code)
}

/// For calls that carry nothing of a launch spec, and so cannot fault it.
pub fn spare_the_spec(error: CloudError) -> CloudError {
    error.recast(InvalidConfig, Unrecognised)
}

/// Without `hidden`, and without what differs from one reply to the next.
pub fn message<'a>(code: &str, text: &str, hidden: impl IntoIterator<Item = &'a str>) -> String {
    match code {
        // The cloud's own text repeats the whole request.
        "SignatureDoesNotMatch" | "IncompleteSignature" => {
            "the signature was refused; check the secret access key and drover's clock".into()
        }
        _ => scrub(
            text.split("Encoded authorization failure")
                .next()
                .unwrap_or(text),
            hidden,
        ),
    }
}
