//! What the cloud has said about one value of the root, and when to ask again.

use std::sync::Arc;
use std::time::Duration;

use keyturn_clouds::Verdict;
use keyturn_clouds::failure::{Cause, Failure, Result};
use keyturn_clouds::secret::{Data, Secret};
use keyturn_common::api::request::{CredentialsRequest, condition};
use keyturn_common::backoff::{Backoff, jitter};
use keyturn_common::mode::{Mode, ROOT_ANNOTATION};
use keyturn_common::platform::Provider;
use keyturn_common::shell::Shell;
use tokio::time::Instant;

use super::refusals;

use crate::setup::Cloud;

const AGAIN: Backoff = Backoff { first: Duration::from_secs(1), longest: Duration::from_secs(300) };
const AGAIN_SOON: Backoff = Backoff { first: Duration::from_millis(500), longest: Duration::from_secs(30) };
/// However many requests doubt the root, it is asked about no more often than this.
const LEAST_GAP: Duration = Duration::from_secs(5);

pub struct Inquiry {
    cloud: Cloud,
    data: Data,
    verify: bool,
    mode: Mode,
    /// The verdict on the root Secret, which stands in while the cloud cannot be asked.
    noted: Option<Verdict>,
    answer: Option<Result<Verdict>>,
    setbacks: u32,
    asked: Instant,
    due: Instant,
    /// Nothing brings the next question forward past this.
    earliest: Instant,
}

impl Inquiry {
    pub fn new(cloud: &Cloud, secret: &Secret, verify: bool, mode: Mode) -> Self {
        let noted = match (mode, secret.metadata.annotation(ROOT_ANNOTATION)) {
            // Elsewhere there is nothing to probe.
            (Mode::Probe, _) if !matches!(cloud.provider, Provider::Aws | Provider::Gcp) => {
                Some(Verdict::Passthrough)
            }
            (Mode::Mint, _) | (Mode::Probe, Some("mint")) => Some(Verdict::Mint),
            (Mode::Passthrough | Mode::Manual, _) | (Mode::Probe, Some("passthrough")) => {
                Some(Verdict::Passthrough)
            }
            (Mode::Probe, _) => None,
        };
        let now = Instant::now();
        Self {
            cloud: cloud.clone(),
            data: secret.data.clone(),
            verify,
            mode,
            noted,
            answer: None,
            setbacks: 0,
            asked: now,
            due: now,
            earliest: now,
        }
    }

    pub fn is_about_the_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.cloud.platform, &other.cloud.platform)
            && (&self.data, self.verify, self.mode) == (&other.data, other.verify, other.mode)
    }

    /// The refusal that stands against the value that `next` asks about.
    pub fn refusal_for(&self, next: &Self) -> Option<Failure> {
        let failure = self.answer.clone()?.err()?;
        (failure.cause == Cause::RootRefused && self.data == next.data).then_some(failure)
    }

    /// An earlier refusal stands until the cloud answers, or else an outage would let the value spread.
    pub fn after(self, refusal: Option<Failure>) -> Self {
        Self { answer: refusal.filter(|_| self.verify).map(Err), ..self }
    }

    pub fn due(&self) -> Instant {
        self.due
    }

    pub fn doubt(&mut self) {
        self.due = self.due.min(self.asked + LEAST_GAP).max(self.earliest);
    }

    /// A new CA or proxy may be the cure for whatever went wrong.
    pub fn route_changed(&mut self) {
        if self.setbacks > 0 {
            self.due = self.earliest;
        }
    }

    /// The answer so far, after asking the cloud if that is due.
    pub async fn answer(&mut self, shell: &Shell, every: Duration) -> Result<Verdict> {
        if let Some(answer) = self.answer.clone().filter(|_| Instant::now() < self.due) {
            return answer;
        }
        let (heard, mut wait) = self.ask(shell).await;
        self.earliest = Instant::now() + wait;

        if matches!(heard, Ok(Verdict::Mint | Verdict::Passthrough)) {
            (self.setbacks, wait) = (0, jitter(every));
        } else {
            let passing = heard.as_ref().is_err_and(|failure| failure.cause.is_passing());
            wait = wait.max(if passing { AGAIN_SOON } else { AGAIN }.delay(self.setbacks).min(every));
            self.setbacks = self.setbacks.saturating_add(1);
        }
        let root = self.cloud.provider.root();
        let is_news = self.setbacks == 1 || !matches!(self.answer, Some(Ok(_)));
        let answer = conclude(self.answer.take(), heard.clone(), self.noted.clone(), self.verify);
        if let (Err(failure), Ok(_), true) = (&heard, &answer, is_news) {
            tracing::warn!(%root, %failure, "using the root although it could not be checked");
        }
        (self.asked, self.due) = (Instant::now(), Instant::now() + wait);
        self.answer.insert(answer).clone()
    }

    /// What the cloud says now, and the least time before it may be asked again.
    async fn ask(&self, shell: &Shell) -> (Result<Verdict>, Duration) {
        let (platform, root) = (self.cloud.platform.clone(), self.cloud.provider.root());
        let explain = |failure: Failure| match failure.cause {
            Cause::Refused | Cause::Denied => {
                Cause::RootRefused.because(format!("the cloud refuses root Secret {root}: {failure}"))
            }
            Cause::RootMalformed | Cause::RootIncomplete => {
                failure.during(format!("root Secret {root} is malformed"))
            }
            _ => failure.during(format!("cannot check root Secret {root}")),
        };
        if self.verify {
            let (verified, wait) = match platform.is_password(&self.data) {
                true => refusals::guard(shell, &self.data, platform.verify(&self.data)).await,
                false => (platform.verify(&self.data).await, Duration::ZERO),
            };
            if let Err(failure) = verified {
                return (Err(explain(failure)), wait);
            }
        }
        let verdict = match self.noted.clone().filter(|_| self.mode != Mode::Probe) {
            Some(explicit) => Ok(explicit),
            None => platform.probe(&self.data).await.map_err(explain),
        };
        (verdict, Duration::ZERO)
    }
}

/// The refusal of the root that an earlier leader reported on this request.
pub fn reported_refusal(request: &CredentialsRequest) -> Option<Failure> {
    let found = request.failures().find(|found| found.reason == "RootCredentialRefused")?;
    Some(Cause::RootRefused.because(found.message.trim_start_matches(condition::PROVISION_FAILURE_PREFIX)))
}

/// Weighs what was just heard against the earlier answer about the same value.
fn conclude(
    earlier: Option<Result<Verdict>>,
    heard: Result<Verdict>,
    noted: Option<Verdict>,
    verify: bool,
) -> Result<Verdict> {
    let Err(failure) = heard else { return heard };
    match earlier {
        Some(Ok(verdict)) if failure.cause.is_passing() => Ok(verdict),
        Some(Err(refusal)) if failure.cause.is_passing() && !refusal.cause.is_passing() => Err(refusal),
        _ if failure.cause == Cause::Unreachable || !verify => noted.ok_or(failure),
        _ => Err(failure),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_root_is_held_back_unless_the_cloud_accepts_it_or_is_out_of_reach() {
        let failed = |cause: Cause| Err::<Verdict, _>(cause.because("x"));
        let good = || Ok(Verdict::Passthrough);
        for (earlier, heard, expected) in [
            (None, Cause::RootRefused, failed(Cause::RootRefused)),
            (None, Cause::Passing, failed(Cause::Passing)),
            (None, Cause::Unreachable, good()),
            (Some(good()), Cause::Passing, good()),
            (Some(good()), Cause::RootRefused, failed(Cause::RootRefused)),
            (Some(failed(Cause::RootRefused)), Cause::Unreachable, failed(Cause::RootRefused)),
        ] {
            assert_eq!(conclude(earlier, failed(heard), Some(Verdict::Passthrough), true), expected);
        }
    }
}
