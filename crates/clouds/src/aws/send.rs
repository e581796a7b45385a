//! Sends an SDK call, and says what its failure means.

use std::error::Error;
use std::time::Duration;

use aws_sdk_iam::error::{ProvideErrorMetadata, SdkError};
use keyturn_common::text;

use crate::client;
use crate::failure::{Cause, Failure};

/// For example, `send!(calls, "iam:GetUser", client.get_user().user_name(name))`.
macro_rules! send {
    ($calls:expr, $operation:literal, $builder:expr) => {
        $calls.call($operation, || async { $builder.send().await.map_err($crate::aws::send::explain) }).await
    };
}
pub(super) use send;

pub fn explain<E: ProvideErrorMetadata + Error + 'static>(error: SdkError<E>) -> Failure {
    if let Some(answer) = error.raw_response() {
        let pause = answer.headers().get("retry-after").and_then(|seconds| seconds.parse().ok());
        return read_error(answer.status().as_u16(), error.code(), error.message(), pause.unwrap_or(0));
    }
    let mut chain = std::iter::successors(error.source(), |error| (*error).source());
    match chain.find_map(|error| error.downcast_ref::<client::Failure>()) {
        Some(failure) => failure.clone().into(),
        None => Cause::Other.because(format!("check the region and endpoints: {}", text::root_cause(&error))),
    }
}

/// AWS's own text is passed on only where it helps and is the same each time.
fn read_error(status: u16, code: Option<&str>, message: Option<&str>, pause: u32) -> Failure {
    let code = code.map_or_else(|| format!("HTTP {status}"), str::to_owned);
    let theirs = without_request_ids(message.unwrap_or_default());
    let throttled = (Cause::Throttled(Duration::from_secs(pause.into())), "AWS is throttling calls");
    let (cause, text) = match code.as_str() {
        "InvalidClientTokenId" | "InvalidAccessKeyId" | "AuthFailure" | "UnrecognizedClientException" => {
            (Cause::Refused, "AWS does not know this access key, or it is inactive")
        }
        "SignatureDoesNotMatch"
            if theirs.starts_with("Signature expired") || theirs.starts_with("Signature not yet") =>
        {
            (Cause::Passing, "this node's clock is too far from AWS's")
        }
        "SignatureDoesNotMatch" | "IncompleteSignature" => (Cause::Refused, "the secret access key is wrong"),
        "InvalidIdentityToken" | "ExpiredTokenException" | "IDPRejectedClaim" => (Cause::Refused, &*theirs),
        "AccessDenied" | "AccessDeniedException" => (Cause::Denied, &*theirs),
        "NoSuchEntity" => (Cause::NotFound, &*theirs),
        "EntityAlreadyExists" => (Cause::AlreadyExists, &*theirs),
        "LimitExceeded" => (Cause::OverLimit, &*theirs),
        "DeleteConflict" => (Cause::InUse, &*theirs),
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
    use super::*;

    #[test]
    fn answers_are_sorted_by_what_should_happen_next() {
        for (status, code, message, cause) in [
            (403, Some("InvalidClientTokenId"), "", Cause::Refused),
            (403, Some("SignatureDoesNotMatch"), "Signature expired: 1 is before 2", Cause::Passing),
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
    fn a_request_id_never_reaches_a_message() {
        let [a, b] = ["1", "2"].map(|digit| {
            let message = format!("No. RequestID: 0a1b2c3d-0000-4000-8000-00000000000{digit}, sorry");
            read_error(403, Some("AccessDenied"), Some(&message), 0)
        });
        assert_eq!(a, b);
    }
}
