//! What Alibaba's error codes mean, and how its messages are made safe to show.

use std::time::Duration;

use super::codes::CLASSES;
use crate::cloud::errors::{class_of, fits};
use crate::model::{CloudError, ErrorClass};

pub fn classify(code: &str, server_error: bool, retry_after: Option<Duration>) -> ErrorClass {
    match class_of(code, CLASSES).unwrap_or(ErrorClass::Unrecognised) {
        _ if code.contains("Throttling") => ErrorClass::Throttled(retry_after),
        // Whatever else such a reply says, the call may have taken effect.
        _ if server_error => ErrorClass::OutcomeUnknown,
        class @ (ErrorClass::OutcomeUnknown | ErrorClass::TokenMismatch) => class,
        _ if retry_after.is_some() => ErrorClass::Throttled(retry_after),
        class => class,
    }
}

/// Whether the credentials are sound, and may not send this one action.
pub fn is_denial(error: &CloudError) -> bool {
    let codes = "Forbidden Forbbiden Forbidden.RAM Forbidden.SubUser Forbidden.Unauthorized \
                 NoPermission NoPermission.* AccessDenied AccessDenied.*";
    error.class == ErrorClass::Auth && fits(codes, &error.code)
}

/// Neither the action nor what stands in for it gave an answer. `problem` is why the latter did not.
pub fn lacks(action: &str, problem: &str) -> CloudError {
    let message = format!("{problem}, and the credentials lack {action}; grant it");
    CloudError::new(ErrorClass::Auth, "NoPermission", message)
}

/// For calls that carry nothing of a launch spec but its region, and so cannot fault the rest.
pub fn spare_the_spec(error: CloudError) -> CloudError {
    match error.code.starts_with("InvalidRegionId") {
        true => error,
        false => error.recast(ErrorClass::InvalidConfig, ErrorClass::Unrecognised),
    }
}

pub fn scrub<'a>(code: &str, message: &str, hidden: impl IntoIterator<Item = &'a str>) -> String {
    if fits("SignatureDoesNotMatch IncompleteSignature", code) {
        // The cloud's own text repeats the whole request.
        return "the signature was refused; check the access key secret".into();
    }
    crate::cloud::errors::scrub(message, hidden)
}

#[cfg(test)]
mod tests {
    use crate::cloud::form::encode;
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    #[test]
    fn codes_that_look_alike_are_told_apart() {
        for (code, class) in [
            ("Throttling.User", ErrorClass::Throttled(None)),
            ("LastTokenProcessing", ErrorClass::OutcomeUnknown),
            ("IdempotentParameterMismatch", ErrorClass::TokenMismatch),
            ("IncorrectInstanceStatus.Initializing", ErrorClass::Busy),
            ("QuotaExceed.Tags", ErrorClass::InvalidConfig),
            ("QuotaExceed.ElasticQuota", ErrorClass::Quota),
            ("QuotaExceeded.PrivateIpAddress", ErrorClass::Capacity),
            ("InvalidVSwitchId.IpNotEnough", ErrorClass::Capacity),
            ("InvalidVSwitchId.NotFound", ErrorClass::InvalidConfig),
            ("InvalidInstanceId.NotFound", ErrorClass::NotFound),
            ("InvalidAccessKeyId.NotFound", ErrorClass::Auth),
            ("InvalidSecurityToken.Malformed", ErrorClass::Auth),
            ("InvalidHostName.Malformed", ErrorClass::InvalidConfig),
            ("Forbidden.InstanceNotFound", ErrorClass::NotFound),
            ("Forbidden.RAM", ErrorClass::Auth),
            (
                "InvalidOperation.DeletionProtection",
                ErrorClass::DeleteBlocked,
            ),
            ("InvalidAction.NotFound", ErrorClass::Unrecognised),
        ] {
            assert_eq!(classify(code, false, None), class, "{code}");
        }
    }

    #[test]
    fn only_what_no_wait_can_mend_is_invalid() {
        let of = |codes: &str, class| {
            for code in codes.split_whitespace() {
                assert_eq!(classify(code, false, None), class, "{code}");
            }
        };
        of(
            "InvalidSystemDiskSize.LessThanImageSize InvalidDiskCategory.NotSupported
             InvalidRamRole.NotFound ImageNotSupportInstanceType HOSTNAME_ILLEGAL
             OperationDenied.InconsistentNetwork OperationDenied.QuotaExceed VpcNotFound",
            ErrorClass::InvalidConfig,
        );
        of(
            "OperationDenied.NoVlan OperationDenied.ResourceControl CategoryNotSupported
             InvalidSpotPriceLimit.LowerThanPublicPrice",
            ErrorClass::Capacity,
        );
        of(
            "InvalidSnapshotId.NotReady InvalidPrivateIpAddress.Duplicated IncorrectVpcStatus",
            ErrorClass::Busy,
        );
        of(
            "InvalidUserData.Forbidden InvalidParameter.KMSKeyId.KMSUnauthorized Forbbiden",
            ErrorClass::Auth,
        );
        of("PaymentMethodNotFound InvalidPayMethod", ErrorClass::Quota);
        of(
            "Novel InvalidImageId.Novel InvalidVSwitchId.Novel OperationDenied.Novel
             Novel.NotFound InvalidParameterNovel InvalidUser.Novel",
            ErrorClass::Unrecognised,
        );
    }

    #[test]
    fn no_row_hides_a_code_of_a_later_one() {
        for (class, patterns) in CLASSES {
            for code in patterns.split_whitespace() {
                assert_eq!(classify(code, false, None), *class, "{code}");
            }
        }
    }

    #[test]
    fn a_hint_to_wait_throttles_unless_the_call_may_have_worked() {
        let hint = Some(Duration::from_millis(250));
        assert_eq!(classify("Novel", false, hint), ErrorClass::Throttled(hint));
        assert_eq!(
            classify("Throttling", true, hint),
            ErrorClass::Throttled(hint)
        );
        assert_eq!(
            classify("InvalidParameter", true, hint),
            ErrorClass::OutcomeUnknown
        );
        assert_eq!(
            classify("IdempotentProcessing", false, hint),
            ErrorClass::OutcomeUnknown
        );
    }

    /// The codes that Gardener's own provider shows as `ResourceExhausted`.
    #[test]
    fn what_the_zone_or_the_account_lacks_is_unavailable() {
        let codes = "OperationDenied.NoStock OperationDenied.ZoneNotAllowed Zone.NotOnSale
            OperationDenied.ZoneSystemCategoryNotMatch OperationDenied.CloudSSDNotSupported
            QuotaExceed.DiskCapacity QuotaExceed.ElasticQuota Zone.NotOpen ResourceNotAvailable
            InvalidVpcZone.NotSupported InvalidResourceType.NotSupported
            InvalidInstanceType.ZoneNotSupported InvalidZoneId.NotSupportShareEncryptedImage";
        let is_marked = |code| CloudError::new(classify(code, false, None), code, "").unavailable;
        for code in codes.split_whitespace() {
            assert!(is_marked(code), "{code}");
        }
        assert!(!is_marked("InvalidInstanceType.ValueNotSupported"));
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn no_form_of_a_secret_survives_scrubbing(secret in "[A-Z]{4}[ -~é]{4,20}") {
            let once = encode(&secret).to_string();
            let message = format!("bad {secret}\n{once} {} https://x.test/?a", encode(&once));
            let scrubbed = scrub("InvalidParameter", &message, [secret.as_str()]);
            prop_assert_eq!(scrubbed, "bad [hidden] [hidden] [hidden]");
        }
    }
}
