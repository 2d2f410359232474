//! Signature Version 4.

use std::time::{Duration, UNIX_EPOCH};

use aws_credential_types::Credentials;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use url::Url;

use crate::cloud::fields::Key;
use crate::model::Time;

pub struct Post<'a> {
    pub url: &'a Url,
    pub headers: &'a [(&'a str, &'a str)],
    pub body: &'a str,
}

/// The headers to add. `None` if the key cannot be put in one.
pub fn headers(
    post: &Post<'_>,
    key: &Key,
    (region, service): (&str, &str),
    now: Time,
) -> Option<Vec<(&'static str, String)>> {
    let now = UNIX_EPOCH + Duration::from_secs(now.unix_seconds());
    let identity = Credentials::new(&key.id, &key.secret, key.token.clone(), None, "drover").into();
    let parameters = SigningParams::builder()
        .identity(&identity)
        .region(region)
        .name(service);
    let parameters = parameters
        .time(now)
        .settings(SigningSettings::default())
        .build()
        .ok()?;
    let (headers, body) = (
        post.headers.iter().copied(),
        SignableBody::Bytes(post.body.as_bytes()),
    );
    let request = SignableRequest::new("POST", post.url.as_str(), headers, body).ok()?;
    let signed = sign(request, &parameters.into());
    let (added, _) = signed.ok()?.into_parts().0.into_parts();
    Some(
        added
            .iter()
            .map(|it| (it.name(), it.value().to_owned()))
            .collect(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The values are from AWS's Signature Version 4 test suite.
    #[test]
    fn signatures_are_those_that_aws_publishes() {
        let token = "AQoDYXdzEPT//////////wEXAMPLEtc764bNrC9SAPBSM22wDOk4x4HIZ8j4FZTwdQWLWsKWHGBu\
            FqwAeMicRXmxfpSPfIeoIYRqTflfKD8YUuwthAx7mSEI/qkPpKPi/kMcGdQrmGdeehM4IC1NtBmU\
            pp2wUE8phUZampKsburEDy0KPkyQDYwT7WZ0wq5VSXDvp75YU9HFvlRd8Tx6q6fE8YQcHNVXAkiY\
            9q6d+xo0rKwT38xVqr7ZD0u0iPPkUL64lIZbqBAz+scqKmlzm8FDrypNC9Yjc8fPOLn9FX9KSYvK\
            Tr4rvx3iSIlTJabIQwj2ICCR/oLxBA==";
        let form = [
            ("Content-Type", "application/x-www-form-urlencoded"),
            ("Content-Length", "13"),
            (
                "x-amz-content-sha256",
                "9095672bbd1f56dfc5b65f3e153adc8731a4a654192329106275f4c7b24d0b6e",
            ),
        ];
        let url = &"https://example.amazonaws.com/".parse().unwrap();
        let now = "2015-08-30T12:36:00Z".parse::<jiff::Timestamp>().unwrap();
        for (case, headers, body, token, signature) in [
            (
                "post-vanilla",
                &[][..],
                "",
                None,
                "5da7c1a2acd57cee7505fc6676e4e544621c30862966e37dddb68e92efbe5d6b",
            ),
            (
                "post-x-www-form-urlencoded",
                &form,
                "Param1=value1",
                None,
                "d3875051da38690788ef43de4db0d8f280229d82040bfac253562e56c3f20e0b",
            ),
            (
                "post-sts-header-before",
                &[],
                "",
                Some(token),
                "85d96828115b5dc0cfc3bd16ad9e210dd772bbebba041836c64533a82be05ead",
            ),
        ] {
            let key = Key {
                id: "AKIDEXAMPLE".into(),
                secret: "wJalrXUtnFEMI/K7MDENG+bPxRfiCYEXAMPLEKEY".into(),
                token: token.map(Into::into),
            };
            let post = Post { url, headers, body };
            let added = super::headers(&post, &key, ("us-east-1", "service"), now.into()).unwrap();
            let (_, authorization) = added.iter().find(|it| it.0 == "authorization").unwrap();
            assert!(
                authorization.ends_with(signature),
                "{case}: {authorization}"
            );
        }
    }
}
