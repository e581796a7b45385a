//! Whether AWS accepts a key or the root's role, and who that is.
//!
//! STS tells that with no permission. A private cluster may reach only IAM, which tells it too, even when it denies
//! the call.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use aws_sdk_iam::error::ProvideErrorMetadata;
use keyturn_rules::failure::{Cause, Result};
use keyturn_rules::secret::Data;
use tokio::time::Instant;

use super::context::{Account, Aws, Caller};
use super::root::RootKey;
use super::root_role::RootRole;
use super::send::{explain, send};
use super::session::Session;

/// For this long after STS was out of reach, IAM is asked first, so that not every call sits out a timeout.
const IAM_FIRST_FOR: Duration = Duration::from_secs(300);

impl Aws {
    /// The root's ARN, if AWS accepts the root. It may be empty, as for [`Self::whoami`].
    pub async fn check_root(&self, root: &Data) -> Result<String> {
        match self.session(root)? {
            Some(session) => self.check_session(&session).await.map(|()| session.role.arn.clone()),
            None => self.whoami(root).await,
        }
    }

    /// A role that cannot be assumed now is accepted for as long as its last session works.
    async fn check_session(&self, session: &Session) -> Result<()> {
        let credentials = session.renew().await?;
        let Some(unrenewed) = session.failure().filter(|failure| !failure.cause.is_passing()) else {
            return Ok(());
        };
        let sts = self.sts_as(Some(credentials))?;
        match send!(self.calls, "sts:GetCallerIdentity", sts.get_caller_identity()) {
            Err(failure) if failure.cause == Cause::Refused => Err(unrenewed),
            _ => Ok(()),
        }
    }

    /// Where the root acts. This needs no permission.
    pub async fn account(&self, root: &Data) -> Result<Arc<Account>> {
        let ask = async {
            let arn = match RootRole::of(root)? {
                Some(role) => role.arn,
                None => self.whoami(root).await?,
            };
            let part = |index: usize| arn.split(':').nth(index).map(str::to_owned);
            let account = part(1).zip(part(4)).map(|(partition, id)| Account { partition, id });
            account.ok_or_else(|| {
                Cause::Other.because("AWS does not say whose key the root is; allow it iam:GetUser on itself")
            })
        };
        self.accounts.get(&root.digest(), |_| true, ask).await
    }

    /// The ARN of whoever has the key. It is empty if IAM accepts the key and does not say whose it is.
    pub async fn whoami(&self, key: &Data) -> Result<String> {
        // This may be a tenant's data, which must not have Keyturn assume a role.
        RootKey::of(key)?;
        let is_iam_first = self.sts_missed.lock().is_some_and(|at| at.elapsed() < IAM_FIRST_FOR);
        if is_iam_first {
            return self.ask_iam(key).await.inspect_err(|failure| {
                self.sts_missed.lock().take_if(|_| failure.cause.is_passing());
            });
        }
        let (sts, has_answered) = (self.sts(Some(key))?, AtomicBool::new(false));
        let ask = || async {
            let answer = sts.get_caller_identity().send().await;
            has_answered.store(answer.as_ref().is_err_and(|error| error.raw_response().is_some()), Relaxed);
            answer.map_err(explain)
        };
        let missed = match self.calls.call("sts:GetCallerIdentity", ask).await {
            Ok(answer) => return Ok(answer.arn.unwrap_or_default()),
            Err(failure) if failure.cause == Cause::Unreachable => failure,
            Err(failure) if failure.cause == Cause::Passing && !has_answered.load(Relaxed) => failure,
            Err(failure) => return Err(failure),
        };
        match self.ask_iam(key).await {
            Err(failure) if failure.cause == Cause::Unreachable => Err(missed),
            Ok(arn) if missed.cause == Cause::Unreachable => {
                *self.sts_missed.lock() = Some(Instant::now());
                Ok(arn)
            }
            answer => answer,
        }
    }

    async fn ask_iam(&self, key: &Data) -> Result<String> {
        let iam = self.iam(key)?;
        let ask = || async {
            match iam.client.get_user().send().await {
                Ok(answer) => Ok(answer.user.map(|user| user.arn).unwrap_or_default()),
                Err(error) => {
                    let arn = denied_caller(error.message().unwrap_or_default()).to_owned();
                    let failure = explain(error);
                    if failure.cause == Cause::Denied { Ok(arn) } else { Err(failure) }
                }
            }
        };
        self.calls.call("iam:GetUser", ask).await
    }

    pub async fn caller(&self, root: &Data) -> Result<Arc<Caller>> {
        let ask = async {
            let iam = self.iam(root)?;
            let found = match RootRole::of(root)? {
                Some(own) => {
                    let answer =
                        send!(self.calls, "iam:GetRole", iam.client.get_role().role_name(own.name()))?;
                    answer.role.map(|role| (false, role.arn, role.permissions_boundary))
                }
                None => send!(self.calls, "iam:GetUser", iam.client.get_user())?.user.map(|user| {
                    let is_account_root = user.arn.split(':').nth(4) == Some(user.user_id.as_str());
                    (is_account_root, user.arn, user.permissions_boundary)
                }),
            };
            let caller = found.map(|(is_account_root, arn, boundary)| Caller {
                boundary: boundary.and_then(|boundary| boundary.permissions_boundary_arn),
                is_account_root,
                arn,
            });
            caller.ok_or_else(|| Cause::Passing.because("IAM did not say who the root is"))
        };
        self.callers.get(&root.digest(), |_| true, ask).await
    }
}

/// A denial begins with `User: ARN is not authorized`.
fn denied_caller(message: &str) -> &str {
    let word = message.strip_prefix("User: ").and_then(|rest| rest.split(' ').next());
    word.filter(|word| word.starts_with("arn:")).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn only_the_opening_of_a_denial_names_the_caller(arn in "arn:[!-~]{0,30}", rest in "(User: |arn:| |\\PC){0,12}") {
            let (opened, quoted) = (format!("User: {arn} {rest}"), format!("On {rest} User: {arn}"));
            prop_assert_eq!([denied_caller(&opened), denied_caller(&quoted)], [&arn, ""]);
        }
    }
}
