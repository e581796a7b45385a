//! Sends an SDK call, and says what its failure means.

use std::error::Error;
use std::time::Duration;

use aws_sdk_iam::error::{ProvideErrorMetadata, SdkError};
use keyturn_common::text;
use keyturn_rules::failure::{Cause, Failure};

use crate::client;

/// For example, `send!(calls, "iam:GetUser", client.get_user().user_name(name))`.
macro_rules! send {
    ($calls:expr, $operation:literal, $builder:expr) => {
        $calls.call($operation, || async { $builder.send().await.map_err($crate::aws::send::explain) }).await
    };
}
pub(super) use send;

/// Like [`send`], and collects this field of every page.
macro_rules! list {
    ($calls:expr, $operation:literal, $builder:expr, $field:ident) => {{
        let (mut items, mut marker) = (Vec::new(), None::<String>);
        loop {
            let page = $crate::aws::send::send!($calls, $operation, $builder.set_marker(marker.clone()))?;
            items.extend_from_slice(page.$field());
            marker = page.marker.filter(|_| page.is_truncated);
            if marker.is_none() {
                break items;
            }
        }
    }};
}
pub(super) use list;

pub fn explain<E: ProvideErrorMetadata + Error + 'static>(error: SdkError<E>) -> Failure {
    if let Some(answer) = error.raw_response() {
        let pause = answer.headers().get("retry-after").and_then(|seconds| seconds.parse().ok());
        return read_error(answer.status().as_u16(), error.code(), error.message(), pause.unwrap_or(0));
    }
    let mut chain = std::iter::successors(error.source(), |error| (*error).source());
    // A failure of our own kind says why the root has no session to sign with.
    let ours = chain.find_map(|error| {
        let of_client = error.downcast_ref::<client::Failure>().cloned().map(Failure::from);
        of_client.or_else(|| error.downcast_ref::<Failure>().cloned())
    });
    match ours {
        Some(failure) => failure,
        None => Cause::Other.because(format!("check the region and endpoints: {}", text::root_cause(&error))),
    }
}

/// AWS's own text is passed on only where it helps and is the same each time.
pub fn read_error(status: u16, code: Option<&str>, message: Option<&str>, pause: u32) -> Failure {
    let code = code.map_or_else(|| format!("HTTP {status}"), str::to_owned);
    let theirs = without_request_ids(message.unwrap_or_default());
    let throttled = (Cause::Throttled(Duration::from_secs(pause.into())), "AWS is throttling calls");
    let obstacle = format!("{theirs} {}", Attachment::named_in(&theirs).remedy());
    let (cause, text) = match code.as_str() {
        "InvalidClientTokenId" | "InvalidAccessKeyId" | "AuthFailure" | "UnrecognizedClientException" => {
            (Cause::Refused, "AWS does not know this access key, or it is inactive")
        }
        "SignatureDoesNotMatch"
            if theirs.starts_with("Signature expired") || theirs.starts_with("Signature not yet") =>
        {
            (Cause::Passing, "this node's clock is too far from AWS's")
        }
        "SignatureDoesNotMatch" if theirs.starts_with("Credential should be scoped") => {
            (Cause::Other, "the endpoint is not for the region that the call was signed for; check both")
        }
        "ExpiredToken" => (Cause::Refused, "the root's session has expired"),
        "RegionDisabledException" => (Cause::Unreachable, "the account has STS switched off in this region"),
        "SignatureDoesNotMatch" | "IncompleteSignature" => (Cause::Refused, "the secret access key is wrong"),
        "InvalidIdentityToken" | "ExpiredTokenException" | "IDPRejectedClaim" => (Cause::Refused, &*theirs),
        "AccessDenied" | "AccessDeniedException" => (Cause::Denied, &*theirs),
        "NoSuchEntity" => (Cause::NotFound, &*theirs),
        "EntityAlreadyExists" => (Cause::AlreadyExists, &*theirs),
        "LimitExceeded" => (Cause::OverLimit, &*theirs),
        "DeleteConflict" => (Cause::InUse, obstacle.trim()),
        "MalformedPolicyDocument" | "InvalidInput" | "ValidationError" => (Cause::Invalid, &*theirs),
        "RequestLimitExceeded" | "TooManyRequestsException" => throttled,
        code if status == 429 || code.contains("Throttl") => throttled,
        "ConcurrentModification" | "EntityTemporarilyUnmodifiable" | "IDPCommunicationError" => {
            (Cause::Passing, &*theirs)
        }
        _ if (400..500).contains(&status) => (Cause::Other, &*theirs),
        _ => (Cause::Passing, "AWS failed to answer properly"),
    };
    cause.because(if text.is_empty() { code } else { format!("{text} ({code})") })
}

/// What keeps a user or a role from being deleted.
enum Attachment {
    LoginProfile,
    MfaDevice,
    Certificate,
    /// Keyturn removes these itself.
    Removable,
    /// AWS calls SSH keys and service-specific credentials only "referenced objects".
    Unnamed,
}

impl Attachment {
    fn named_in(message: &str) -> Self {
        match message.to_lowercase() {
            text if text.contains("login profile") => Self::LoginProfile,
            text if text.contains("mfa") || text.contains("tokens") => Self::MfaDevice,
            text if text.contains("certificate") => Self::Certificate,
            text if ["access key", "polic", "group", "instance profile"]
                .iter()
                .any(|it| text.contains(it)) =>
            {
                Self::Removable
            }
            _ => Self::Unnamed,
        }
    }

    fn remedy(self) -> &'static str {
        match self {
            Self::LoginProfile => "Remove its console password with aws iam delete-login-profile",
            Self::MfaDevice => "Remove its MFA devices with aws iam deactivate-mfa-device",
            Self::Certificate => "Remove its signing certificates with aws iam delete-signing-certificate",
            Self::Removable => "",
            Self::Unnamed => {
                "Remove its SSH keys with aws iam delete-ssh-public-key, and its service-specific credentials with aws \
                 iam delete-service-specific-credential"
            }
        }
    }
}

/// Drops the words that differ between attempts: request ids and other long runs of hex.
fn without_request_ids(message: &str) -> String {
    let is_id = |word: &str| {
        let word =
            word.rsplit([':', '=']).next().unwrap_or(word).trim_matches(|c: char| !c.is_alphanumeric());
        word.len() >= 20 && word.chars().all(|c| c.is_ascii_hexdigit() || c == '-')
    };
    let words = message.split_whitespace().map(|word| if is_id(word) { "..." } else { word });
    words.collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn answers_are_sorted_by_what_should_happen_next() {
        for (status, code, message, cause) in [
            (403, Some("InvalidClientTokenId"), "", Cause::Refused),
            (403, Some("SignatureDoesNotMatch"), "Signature expired: 1 is before 2", Cause::Passing),
            (
                403,
                Some("SignatureDoesNotMatch"),
                "Credential should be scoped to a valid region.",
                Cause::Other,
            ),
            (400, Some("Throttling"), "", Cause::Throttled(Duration::ZERO)),
            (409, Some("LimitExceeded"), "", Cause::OverLimit),
            (409, Some("DeleteConflict"), "", Cause::InUse),
            (403, None, "", Cause::Other),
            (502, None, "", Cause::Passing),
            (200, None, "", Cause::Passing),
        ] {
            assert_eq!(read_error(status, code, Some(message), 0).cause, cause, "{code:?}");
        }
    }

    #[test]
    fn whatever_keeps_a_user_from_being_deleted_comes_with_its_remedy() {
        for (wording, remedy) in [
            ("delete login profile", "delete-login-profile"),
            ("delete MFA device", "deactivate-mfa-device"),
            ("remove tokens from principal", "deactivate-mfa-device"),
            ("delete certificates", "delete-signing-certificate"),
            ("remove referenced objects", "delete-ssh-public-key"),
            ("remove referenced objects", "delete-service-specific-credential"),
            ("remove roles from instance profile", "profile first. (DeleteConflict)"),
            ("detach all policies", "policies first. (DeleteConflict)"),
        ] {
            let message = format!("Cannot delete entity, must {wording} first.");
            let failure = read_error(409, Some("DeleteConflict"), Some(&message), 0);
            assert!(failure.message.contains(remedy), "{failure}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_request_id_never_reaches_a_message(noise in r"\PC{0,20}", label in "(RequestID: |id=|id:|\\()", end in "[,.)]?") {
            let [a, b] = ["1", "2"].map(|digit| {
                let message = format!("{noise} {label}0a1b2c3d-0000-4000-8000-00000000000{digit}{end} sorry");
                read_error(403, Some("AccessDenied"), Some(&message), 0)
            });
            prop_assert_eq!(a, b);
        }
    }
}
