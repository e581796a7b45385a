//! What has been decided about one value of the root, and when to ask the cloud again.

use std::sync::Arc;
use std::time::Duration;

use keyturn_clouds::{Accepted, Verdict};
use keyturn_common::backoff::{Backoff, jitter};
use keyturn_common::mode::{Mode, ROOT_ANNOTATION};
use keyturn_common::names::ADOPT;
use keyturn_common::platform::Provider;
use keyturn_common::shell::Shell;
use keyturn_rules::failure::{Cause, Failure, Result};
use keyturn_rules::secret::{Data, Secret};
use tokio::time::Instant;

use super::refusals;
use super::review::{Review, Ruling};
use super::standing::{Fallback, Root, Standing};
use crate::objects::Objects;
use crate::setup::Cloud;

/// On the root: `false` publishes it without asking the cloud.
const VERIFY: &str = "keyturn.dev/verify";
const AGAIN: Backoff = Backoff { first: Duration::from_secs(1), longest: Duration::from_secs(300) };
const AGAIN_SOON: Backoff = Backoff { first: Duration::from_millis(500), longest: Duration::from_secs(30) };
/// However many requests doubt the root, it is asked about no more often than this.
const LEAST_GAP: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Outcome {
    pub standing: Standing,
    pub fallback: Option<Arc<Fallback>>,
    /// The root's consent to a move has been used, and this is what the move left behind.
    pub left_behind: Option<String>,
}

impl From<Failure> for Outcome {
    fn from(failure: Failure) -> Self {
        Self { standing: Err(failure), fallback: None, left_behind: None }
    }
}

pub struct Inquiry {
    cloud: Cloud,
    data: Data,
    verify: bool,
    is_adopted: bool,
    mode: Mode,
    /// The verdict on the root Secret, which stands in while the cloud cannot be probed.
    noted: Option<Verdict>,
    /// `None` if the cloud is not to be asked.
    heard: Option<Result<Accepted>>,
    probed: Option<Result<Verdict>>,
    outcome: Option<Outcome>,
    setbacks: u32,
    asked: Instant,
    due: Instant,
    /// The cloud is not asked about this value again before this.
    earliest: Instant,
}

impl Inquiry {
    pub fn new(cloud: &Cloud, secret: &Secret, mode: Mode) -> Self {
        let noted = match secret.metadata.annotation(ROOT_ANNOTATION).map(str::trim) {
            Some("mint") => Some(Verdict::Mint),
            Some("passthrough") => Some(Verdict::Passthrough),
            _ => None,
        };
        let now = Instant::now();
        Self {
            cloud: cloud.clone(),
            data: secret.data.clone(),
            verify: mode != Mode::Manual && secret.metadata.switch(VERIFY) != Some(false),
            is_adopted: secret.metadata.switch(ADOPT) == Some(true),
            mode,
            noted,
            heard: None,
            probed: None,
            outcome: None,
            setbacks: 0,
            asked: now,
            due: now,
            earliest: now,
        }
    }

    pub fn is_about_the_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.cloud.platform, &other.cloud.platform)
            && (&self.data, self.verify, self.is_adopted, self.mode)
                == (&other.data, other.verify, other.is_adopted, other.mode)
    }

    pub fn due(&self) -> Instant {
        self.due
    }

    pub fn doubt(&mut self) {
        self.due = self.due.min((self.asked + LEAST_GAP).max(self.earliest));
    }

    /// A new CA or proxy may be the cure for whatever went wrong.
    pub fn route_changed(&mut self) {
        if self.setbacks > 0 {
            self.due = self.due.min(self.earliest);
        }
    }

    /// The outcome so far, after asking the cloud if that is due. For `last_copy`, see [`Review`].
    pub async fn outcome(
        &mut self,
        shell: &Shell,
        objects: &Objects,
        last_copy: Option<&Data>,
        every: Duration,
    ) -> Outcome {
        if let Some(outcome) = self.outcome.clone().filter(|_| Instant::now() < self.due) {
            return outcome;
        }
        let copy = self.cloud.platform.copy_of(&self.data).map_err(|failure| {
            let cause =
                if failure.cause == Cause::RootIncomplete { failure.cause } else { Cause::RootMalformed };
            self.explain(cause.because(failure.message))
        });
        self.hear(shell, &copy).await;
        let review = Review {
            shell,
            objects,
            cloud: &self.cloud,
            root: &self.data,
            copy: copy.as_ref().ok().and_then(Option::as_ref),
            heard: self.heard.as_ref(),
            is_adopted: self.is_adopted,
            last_copy,
        };
        // In mode Manual nothing is published, so there is nothing to decide.
        let ruling = if self.mode == Mode::Manual { Ok(Ruling::default()) } else { review.run().await };
        let mut is_passing = ruling.as_ref().map_or(true, |ruling| ruling.is_provisional);
        let pause = if is_passing { Instant::now() } else { self.earliest };
        let outcome = match ruling {
            Ok(ruling) => self.follow(ruling, copy, last_copy, &mut is_passing).await,
            Err(failure) => self.outcome.take().unwrap_or_else(|| self.explain(failure).into()),
        };
        // One vCenter may be out of reach for good, and each check logs in to all the others.
        let is_settled = outcome.standing.is_ok() && matches!(self.heard, Some(Ok(_)));
        is_passing |= self.lacking_answer().is_some() && !is_settled;
        let is_usable = |root: &Arc<Root>| matches!(root.verdict, Verdict::Mint | Verdict::Passthrough);
        let wait = if outcome.standing.as_ref().is_ok_and(is_usable) && !is_passing {
            self.setbacks = 0;
            jitter(every)
        } else {
            self.setbacks = self.setbacks.saturating_add(1);
            if is_passing { AGAIN_SOON } else { AGAIN }.delay(self.setbacks - 1).min(every)
        };
        (self.asked, self.due) = (Instant::now(), pause.max(Instant::now() + wait));
        self.outcome.insert(outcome).clone()
    }

    async fn hear(&mut self, shell: &Shell, copy: &Result<Option<Data>>) {
        if let Err(malformed) = copy {
            self.heard = Some(Err(malformed.clone()));
        } else if self.verify && self.earliest <= Instant::now() {
            let (mut heard, pause) = refusals::verify(shell, &*self.cloud.platform, &self.data).await;
            for failure in heard.iter_mut().flat_map(|accepted| accepted.unreached.values_mut()) {
                *failure = self.explain(failure.clone());
            }
            (self.heard, self.earliest) =
                (Some(heard.map_err(|it| self.explain(it))), Instant::now() + pause);
        }
    }

    /// Why the cloud, or one of its servers, has just said neither yes nor no.
    fn lacking_answer(&self) -> Option<&Failure> {
        match self.heard.as_ref()? {
            Ok(accepted) => accepted.unreached.values().next(),
            Err(failure) => failure.cause.is_passing().then_some(failure),
        }
    }

    /// Probes a root that may be used. `is_passing` is set if that gets no answer.
    async fn follow(
        &mut self,
        ruling: Ruling,
        copy: Result<Option<Data>>,
        last_copy: Option<&Data>,
        is_passing: &mut bool,
    ) -> Outcome {
        let Ruling { fault, unchecked, account, mut fallback, left_behind, .. } = ruling;
        let standing = match fault.map_or(copy, Err) {
            Err(fault) => Err(fault),
            Ok(passthrough) => {
                let verdict = self.verdict(is_passing).await;
                fallback =
                    last_copy.filter(|_| verdict.is_err()).map(|copy| Fallback::new(copy.clone(), None));
                verdict.map(|verdict| {
                    let (data, digest, verify) = (self.data.clone(), self.data.digest(), self.verify);
                    Arc::new(Root { data, digest, passthrough, verdict, verify, unchecked, account })
                })
            }
        };
        fallback.iter_mut().for_each(|fallback| fallback.verdict = self.fixed_verdict());
        Outcome { standing, fallback: fallback.map(Arc::new), left_behind }
    }

    /// The verdict, where there is nothing to probe.
    fn fixed_verdict(&self) -> Option<Verdict> {
        match (self.mode, self.cloud.provider) {
            (Mode::Mint | Mode::Federate, _) => Some(Verdict::Mint),
            (Mode::Probe, Provider::Aws | Provider::Gcp) => None,
            _ => Some(Verdict::Passthrough),
        }
    }

    async fn verdict(&mut self, is_passing: &mut bool) -> Result<Verdict> {
        if let Some(verdict) = self.fixed_verdict() {
            return Ok(verdict);
        }
        let heard = match self.lacking_answer() {
            Some(failure) => Err(failure.clone()),
            None => self.cloud.platform.probe(&self.data).await.map_err(|failure| self.explain(failure)),
        };
        *is_passing |= heard.as_ref().is_err_and(|failure| failure.cause.is_passing());
        let verdict = conclude(self.probed.take(), heard, self.noted.clone(), self.verify);
        self.probed.insert(verdict).clone()
    }

    fn explain(&self, failure: Failure) -> Failure {
        let root = self.cloud.provider.root();
        match failure.cause {
            Cause::Refused | Cause::Denied => {
                Cause::RootRefused.because(format!("the cloud refuses root Secret {root}: {failure}"))
            }
            Cause::RootMalformed | Cause::RootIncomplete => {
                failure.during(format!("root Secret {root} is malformed"))
            }
            // No request is at fault.
            Cause::Invalid => Cause::Other.because(format!("cannot check root Secret {root}: {failure}")),
            _ => failure.during(format!("cannot check root Secret {root}")),
        }
    }
}

/// Weighs what a probe has just found against the earlier probe of the same value.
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
    fn a_verdict_stands_while_the_probe_gets_no_answer() {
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
