//! What Alibaba's error codes mean, and how its messages are made safe to show.

mod codes;

use std::time::Duration;

use self::codes::{BAD_CREDENTIALS, CLASSES};
use super::parameters::encode;
use crate::model::{CloudError, ErrorClass};

const MAX_MESSAGE_CHARS: usize = 400;

pub fn classify(code: &str, server_error: bool, retry_after: Option<Duration>) -> ErrorClass {
    let known = CLASSES.iter().find(|(_, patterns)| fits(patterns, code));
    match known.map_or(ErrorClass::Unrecognised, |(class, _)| *class) {
        _ if code.contains("Throttling") => ErrorClass::Throttled(retry_after),
        // Whatever else such a reply says, the call may have taken effect.
        _ if server_error => ErrorClass::OutcomeUnknown,
        class @ (ErrorClass::OutcomeUnknown | ErrorClass::TokenMismatch) => class,
        _ if retry_after.is_some() => ErrorClass::Throttled(retry_after),
        class => class,
    }
}

pub fn means_bad_credentials(code: &str) -> bool {
    fits(BAD_CREDENTIALS, code)
}

/// A dry run that passes is answered as an error.
pub fn means_dry_run_passed(code: &str) -> bool {
    fits("DryRunOperation DRYRUN.SUCCESS", code)
}

fn fits(patterns: &str, code: &str) -> bool {
    patterns
        .split_whitespace()
        .any(|pattern| match pattern.split_once('*') {
            Some((start, end)) => code.starts_with(start) && code.ends_with(end),
            None => code == pattern,
        })
}

/// Whether the call says nothing about the request or the credentials, only about the moment.
pub fn is_passing(error: &CloudError) -> bool {
    matches!(
        error.class,
        ErrorClass::Throttled(_) | ErrorClass::OutcomeUnknown | ErrorClass::Busy
    )
}

/// For a step that changes nothing, so that its lost reply is not taken for a lost create.
pub fn harmless(mut error: CloudError) -> CloudError {
    if error.class == ErrorClass::OutcomeUnknown {
        error.class = ErrorClass::Busy;
    }
    error
}

/// For a step that only the credentials can make fail, whatever code the cloud picks.
pub fn blame_credentials(mut error: CloudError) -> CloudError {
    if !is_passing(&error) {
        error.class = ErrorClass::Auth;
    }
    harmless(error)
}

pub fn invalid(code: &str, message: impl Into<String>) -> CloudError {
    CloudError::new(ErrorClass::InvalidConfig, code, message)
}

/// Credentials that drover cannot use.
pub fn refused(message: impl Into<String>) -> CloudError {
    CloudError::new(ErrorClass::Auth, "InvalidCredentials", message)
}

/// One short line, without `hidden` (as given, or encoded for signing) and without URLs.
pub fn scrub<'a>(code: &str, message: &str, hidden: impl Iterator<Item = &'a str>) -> String {
    if fits("SignatureDoesNotMatch IncompleteSignature", code) {
        // The cloud's own text repeats the whole request.
        return "the signature was refused; check the access key secret".into();
    }
    let mut message = message.to_owned();
    for secret in hidden.filter(|secret| !secret.is_empty()) {
        let once = encode(secret).to_string();
        for form in [&encode(&once).to_string(), &once, secret] {
            message = message.replace(form, "[hidden]");
        }
    }
    let words = message.split(|c: char| c.is_whitespace() || c.is_control());
    let words = words.filter(|word| !word.is_empty() && !word.contains("://"));
    words
        .collect::<Vec<_>>()
        .join(" ")
        .chars()
        .take(MAX_MESSAGE_CHARS)
        .collect()
}

#[cfg(test)]
mod tests {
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

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn no_form_of_a_secret_survives_scrubbing(secret in "[A-Z]{4}[ -~é]{4,20}") {
            let once = encode(&secret).to_string();
            let message = format!("bad {secret}\n{once} {} https://x.test/?a", encode(&once));
            let scrubbed = scrub("InvalidParameter", &message, [secret.as_str()].into_iter());
            prop_assert_eq!(scrubbed, "bad [hidden] [hidden] [hidden]");
        }
    }
}
