//! The temporary credentials of a root that is a role. They are kept in memory only.
//!
//! They are renewed at half their lifetime, and at each check of the root. While a renewal fails, the old ones serve
//! until they expire. That is what lets Keyturn publish a new signing key when its own token already has that key.

use std::fmt;
use std::time::Duration;

use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::provider::{ProvideCredentials, future};
use aws_sdk_iam::config::Credentials;
use jiff::Timestamp;
use keyturn_common::duration;
use keyturn_rules::failure::{Cause, Failure, Result};
use parking_lot::Mutex;

use super::own_token::OwnToken;
use super::root_role::RootRole;
use super::send::send;
use crate::calls::Calls;

/// The longest that every role allows.
const LIFETIME: Duration = Duration::from_secs(3600);
const AFTER_FAILURE: Duration = Duration::from_secs(10);
/// What CloudTrail shows after the role's name.
const SESSION_NAME: &str = "keyturn";

struct Lease {
    credentials: Credentials,
    renew_at: Timestamp,
    ends: Timestamp,
}

#[derive(Default)]
struct State {
    lease: Option<Lease>,
    /// Why the last attempt failed, if it did.
    failure: Option<Failure>,
    attempts: u64,
}

impl State {
    fn live(&self, now: Timestamp) -> Option<&Lease> {
        self.lease.as_ref().filter(|lease| now < lease.ends)
    }

    fn learn(&mut self, assumed: Result<(Credentials, Timestamp)>, now: Timestamp) {
        self.attempts += 1;
        match assumed {
            Ok((credentials, expires)) => {
                let life = duration::until(expires, now).min(LIFETIME);
                self.lease = Some(Lease { credentials, renew_at: now + life / 2, ends: now + life });
                self.failure = None;
            }
            Err(failure) => {
                if let Some(lease) = &mut self.lease {
                    let pause = AFTER_FAILURE.min(duration::until(lease.ends, now) / 4);
                    lease.renew_at = lease.renew_at.max(now + pause);
                }
                self.failure = Some(failure);
            }
        }
    }

    fn credentials(&self, now: Timestamp) -> Result<Credentials> {
        match (self.live(now), &self.failure) {
            (Some(lease), _) => Ok(lease.credentials.clone()),
            (None, Some(failure)) => Err(failure.clone()),
            (None, None) => {
                Err(Cause::Passing
                    .because("the root's new session has expired already; check this node's clock"))
            }
        }
    }
}

pub struct Session {
    pub role: RootRole,
    /// It signs nothing.
    sts: aws_sdk_sts::Client,
    calls: Calls,
    state: Mutex<State>,
    renewing: tokio::sync::Mutex<()>,
}

impl Session {
    pub fn new(role: RootRole, sts: aws_sdk_sts::Client, calls: Calls) -> Self {
        Self { role, sts, calls, state: Mutex::default(), renewing: Default::default() }
    }

    /// Only the caller that begins a renewal waits for it, unless there is nothing to go on with.
    pub async fn credentials(&self) -> Result<Credentials> {
        let now = Timestamp::now();
        let held = self.state.lock().live(now).map(|lease| (lease.credentials.clone(), lease.renew_at));
        let is_renewing = self.renewing.try_lock().is_err();
        match held {
            Some((credentials, renew_at)) if now < renew_at || is_renewing => Ok(credentials),
            _ => self.renew().await,
        }
    }

    /// Returns the old credentials if it fails while they last. Those who ask at once share one attempt.
    pub async fn renew(&self) -> Result<Credentials> {
        let attempts = self.state.lock().attempts;
        let _turn = self.renewing.lock().await;
        let is_shared = self.state.lock().attempts != attempts;
        if !is_shared {
            let assumed = self.assume().await;
            if let Err(failure) = &assumed {
                tracing::warn!(%failure, "cannot get new credentials for the root");
            }
            self.state.lock().learn(assumed, Timestamp::now());
        }
        self.state.lock().credentials(Timestamp::now())
    }

    /// When the present credentials expire, if there are any.
    pub fn ends(&self) -> Option<Timestamp> {
        self.state.lock().live(Timestamp::now()).map(|lease| lease.ends)
    }

    /// Why the last renewal failed, if it did.
    pub fn failure(&self) -> Option<Failure> {
        self.state.lock().failure.clone()
    }

    /// The token is read each time, since the kubelet replaces it.
    async fn assume(&self) -> Result<(Credentials, Timestamp)> {
        let token = OwnToken::read(&self.role.token_file).await?;
        let assume = self.sts.assume_role_with_web_identity().role_arn(&self.role.arn);
        let assume = assume.role_session_name(SESSION_NAME).web_identity_token(token.text());
        let assume = assume.duration_seconds(LIFETIME.as_secs() as i32);
        let answer = send!(self.calls, "sts:AssumeRoleWithWebIdentity", assume.clone());
        let given = answer.map_err(|failure| self.explain(failure, &token))?.credentials;
        let given = given.and_then(|given| {
            let expires = Timestamp::from_second(given.expiration.secs()).ok()?;
            let (id, secret, token) = (given.access_key_id, given.secret_access_key, given.session_token);
            Some((Credentials::new(id, secret, Some(token), None, "WebIdentity"), expires))
        });
        given.ok_or_else(|| Cause::Passing.because("sts:AssumeRoleWithWebIdentity gave no credentials"))
    }

    /// The failure reaches whoever wanted to make another call, and must not pass for the answer to that.
    fn explain(&self, failure: Failure, token: &OwnToken) -> Failure {
        match failure.cause {
            Cause::Refused | Cause::Denied | Cause::NotFound | Cause::Invalid => {
                Cause::Refused.because(format!(
                    "{failure}; role {} must exist and trust {}, and that issuer's keys must be published",
                    self.role.arn, token.claims
                ))
            }
            Cause::Throttled(_) => Cause::Passing.because(failure.message),
            _ => failure,
        }
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Session")
    }
}

impl ProvideCredentials for Session {
    fn provide_credentials<'a>(&'a self) -> future::ProvideCredentials<'a>
    where
        Self: 'a,
    {
        future::ProvideCredentials::new(async move {
            self.credentials().await.map_err(CredentialsError::provider_error)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn minute(count: u64) -> Timestamp {
        Timestamp::UNIX_EPOCH + Duration::from_mins(count)
    }

    fn until(ends: u64) -> Result<(Credentials, Timestamp)> {
        Ok((Credentials::new("id", "secret", None, None, "test"), minute(ends)))
    }

    #[test]
    fn a_session_is_due_at_half_its_lifetime_and_serves_to_its_end_while_renewals_fail() {
        let (mut state, refusal) = (State::default(), Cause::Refused.because("no"));
        let due = |state: &State| state.lease.as_ref().unwrap().renew_at;
        state.learn(until(60), minute(0));
        state.learn(Err(refusal.clone()), minute(10));
        assert_eq!(due(&state), minute(30));
        state.learn(Err(refusal.clone()), minute(30));
        assert_eq!(due(&state), minute(30) + AFTER_FAILURE);
        assert!(state.credentials(minute(59)).is_ok());
        assert_eq!(state.credentials(minute(60)).err(), Some(refusal));
        state.learn(until(121), minute(61));
        assert!(state.credentials(minute(61)).is_ok() && state.failure.is_none());
    }

    #[test]
    fn a_wrong_clock_never_prolongs_a_session() {
        let mut state = State::default();
        state.learn(until(600), minute(0));
        assert!(state.live(minute(60)).is_none());
        state.learn(until(60), minute(600));
        assert!(state.credentials(minute(600)).is_err_and(|failure| failure.message.contains("clock")));
    }
}
