//! What Google's refusals mean. Only an error's own message is quoted, and never a token.

use keyturn_common::text;

use crate::failure::{Cause, Failure};
use crate::http::Answer;

/// An API's error. One that is switched off is [`Cause::Insufficient`]: the credential itself was accepted.
pub fn api(answer: &Answer, token: &str) -> Failure {
    let error = &answer.value()["error"];
    let Some(message) = error["message"].as_str() else { return answer.not_from("Google") };
    let mut details = error["details"].as_array().into_iter().flatten();
    let cause = match (answer.cause(), error["status"].as_str().unwrap_or_default()) {
        (Cause::Denied, _) if details.any(|detail| detail["reason"] == "SERVICE_DISABLED") => {
            Cause::Insufficient
        }
        (Cause::Invalid, "FAILED_PRECONDITION") => Cause::Other,
        (Cause::AlreadyExists, "ABORTED") => {
            return Cause::Passing.because("someone else changed it at the same moment");
        }
        (cause, _) => cause,
    };
    // The link to Google's troubleshooter is new each time, and would rewrite the condition on each try.
    let message = message.split(" Remediate access").next().unwrap_or_default();
    cause.because(format!("HTTP {}: {}", answer.status.as_u16(), quote(message, token)))
}

/// An error of the token service or of STS.
pub fn oauth(answer: &Answer, assertion: &str) -> Failure {
    let body = answer.value();
    let Some(code) = body["error"].as_str() else { return api(answer, assertion) };
    let said = format!("{code}: {}", body["error_description"].as_str().unwrap_or_default());
    let cause = match answer.cause() {
        cause if cause.is_passing() => cause,
        _ if ["internal_failure", "temporarily_unavailable"].contains(&code) => Cause::Passing,
        _ => Cause::Refused,
    };
    match meaning(&said) {
        Some(meaning) => cause.because(format!("{meaning} ({})", quote(&said, assertion))),
        None => cause.because(quote(&said, assertion)),
    }
}

fn meaning(said: &str) -> Option<&'static str> {
    let meanings = [
        ("JWT Signature", "the key is deleted, disabled or expired, or is not this account's"),
        ("reasonable timeframe", "this machine's clock is wrong"),
        ("account not found", "the service account does not exist"),
        ("deleted_client", "the service account does not exist"),
        ("disabled_client", "the service account is disabled"),
        ("invalid_target", "the workload identity pool or provider does not exist or is disabled"),
    ];
    meanings.into_iter().find(|(sign, _)| said.contains(sign)).map(|(_, meaning)| meaning)
}

fn quote(message: &str, secret: &str) -> String {
    text::bounded(&message.replace(secret, "..."), 500)
}
