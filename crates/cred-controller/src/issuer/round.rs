//! One round: ask the API servers, bring the cloud in line if anything is due, and write the record.

use std::time::Duration;

use jiff::Timestamp;
use keyturn_clouds::{Issuers, Site};
use keyturn_common::backoff::{Backoff, jitter};
use keyturn_common::shell::Shell;
use keyturn_common::text;
use keyturn_rules::failure::{Cause, Failure, Result};
use keyturn_rules::issuer::{Jwk, Publication, Record};
use keyturn_rules::secret::Data;
use kube::Resource;
use tokio::time::Instant;

use super::record::Stored;
use super::rule::{self, Answers};
use super::survey::Survey;
use crate::flags::Options;
use crate::root::Roots;
use crate::setup::Setup;

/// A new key is to be published within a minute, even if the first attempts fail.
const RETRY: Backoff = Backoff { first: Duration::from_millis(500), longest: Duration::from_secs(20) };
/// For this long an outage is no fault, provided that the cloud already has all that it needs.
const GRACE: Duration = Duration::from_secs(120);

/// What the cloud is to have.
#[derive(Clone, PartialEq)]
struct Goal {
    keys: Vec<Jwk>,
    providers: Vec<(String, Option<String>)>,
}

impl Goal {
    fn of(record: &Record) -> Self {
        let providers = record.providers.iter().map(|it| (it.url.clone(), it.arn.clone())).collect();
        Self { keys: record.jwks(), providers }
    }
}

fn publication(site: Site<'_>) -> Option<Publication> {
    site.bucket.map(|bucket| Publication { bucket: bucket.to_owned(), url: site.url.to_owned() })
}

/// The last comparison with the cloud.
struct Attempt {
    goal: Goal,
    /// The epoch of the setup, and the root's digest.
    means: (u64, String),
    outcome: Result<()>,
    again_at: Instant,
}

/// What one round leaves for the next. A new leader does without it, and compares everything with the cloud.
pub struct Rounds<'a> {
    shell: &'a Shell,
    options: &'a Options,
    roots: &'a Roots,
    survey: Survey,
    last: Option<Attempt>,
    /// What the cloud had when it was last in order.
    reached: Option<Goal>,
    failures: u32,
    failing_since: Option<Instant>,
}

impl<'a> Rounds<'a> {
    pub fn new(shell: &'a Shell, options: &'a Options, roots: &'a Roots) -> Self {
        let survey = Survey::default();
        Self { shell, options, roots, survey, last: None, reached: None, failures: 0, failing_since: None }
    }

    /// When a failed call to the cloud is to be tried again.
    pub fn retry_at(&self) -> Option<Instant> {
        let failed = self.last.as_ref().filter(|last| last.outcome.is_err());
        failed.map(|last| last.again_at).filter(|at| *at > Instant::now())
    }

    /// Returns the record as it stands. It fails only if that cannot be read or written.
    pub async fn run(&mut self, setup: &Setup) -> Result<Record> {
        let mut stored = Stored::read(self.shell, &setup.settings.cluster.uid).await?;
        let before = stored.record.clone();
        let mut next =
            Record { bucket: self.options.oidc_bucket().map(str::to_owned), idle: false, ..before.clone() };
        let answers = self.survey.ask(self.shell).await;
        let now = Timestamp::now();
        rule::observe(&mut next, &answers, now);
        match self.reconcile(setup, &mut stored, &mut next, &answers, now).await {
            Ok(()) => {
                self.failing_since = None;
                rule::set_fault(&mut next, None, now);
            }
            Err(failure) if failure.cause == Cause::Outdated => return Err(failure),
            Err(failure) => {
                let is_recent = self.failing_since.get_or_insert_with(Instant::now).elapsed() < GRACE;
                if !(is_recent && failure.cause.is_passing() && self.reached == Some(Goal::of(&next))) {
                    rule::set_fault(&mut next, Some(failure.message), now);
                }
            }
        }
        stored.write(&next).await?;
        self.announce(&stored, &before);
        Ok(next)
    }

    async fn reconcile(
        &mut self,
        setup: &Setup,
        stored: &mut Stored,
        next: &mut Record,
        answers: &Answers,
        now: Timestamp,
    ) -> Result<()> {
        let (options, cloud) = (self.options, setup.cloud.as_ref());
        let issuers = cloud.and_then(|cloud| cloud.platform.issuers());
        let issuers = issuers.ok_or_else(|| Cause::Blocked.because("--oidc-bucket works on AWS only"))?;
        let check = |url: &str| issuers.check_site(Site { url, bucket: options.oidc_bucket() });
        let url = rule::choose(next, answers, check)?;
        // The keeper is woken when the root has been judged.
        let root =
            self.roots.standing(setup).ok_or_else(|| Cause::Outdated.because("the root is being checked"))?;
        let root = root.map_err(|failure| failure.during("the issuer cannot be kept without the root"))?;

        let mut expired = next.clone();
        rule::expire(&mut expired, now, options.oidc_key_retention);
        let (goal, means) = (Goal::of(&expired), (setup.epoch, root.digest.clone()));
        let stands =
            |last: &&Attempt| last.goal == goal && last.means == means && Instant::now() < last.again_at;
        match self.last.as_ref().filter(stands).map(|last| last.outcome.clone()) {
            Some(outcome) => {
                outcome?;
                *next = expired;
            }
            None => {
                // A provider is written down before it is made, so that it is found again whatever the URL becomes.
                if stored.record.url() != Some(url.as_str()) {
                    stored.write(next).await?;
                }
                let site = Site { url: &url, bucket: options.oidc_bucket() };
                let proof = (next.published != publication(site)).then(|| next.jwks());
                let outcome = async {
                    let found = issuers.open_site(&root.data, site, proof.as_deref()).await?;
                    self.take_stock(found, site, stored, next, answers, now).await?;
                    self.converge(issuers, &root.data, site, next, answers, now).await
                }
                .await;
                self.remember(if outcome.is_ok() { Goal::of(next) } else { goal }, means, outcome.clone());
                outcome?;
            }
        }
        // The tokens of an API server that still has an unusable issuer are refused.
        answers.urls().filter(|url| next.providers.iter().all(|it| it.url != *url)).try_for_each(check)
    }

    /// Judges the keys in the bucket, and writes down all that are to be published. A key that a crash left in the
    /// bucket and not in the record would count as a stranger's.
    async fn take_stock(
        &self,
        found: Vec<Jwk>,
        site: Site<'_>,
        stored: &mut Stored,
        next: &mut Record,
        answers: &Answers,
        now: Timestamp,
    ) -> Result<()> {
        let unknown = rule::adopt(next, publication(site), found, answers, now);
        let named = |ids: &[String]| text::some_of(ids.iter().map(|id| text::quoted(id)), 5);
        if !unknown.adopted.is_empty() {
            let keys = named(&unknown.adopted);
            tracing::warn!(
                keys,
                "the bucket has keys that no API server serves; they stay for --oidc-key-retention"
            );
        }
        if !unknown.refused.is_empty() {
            let note = format!(
                "removing keys that are not the cluster's from bucket {}: {}. Whoever put them there could assume \
                 every role; find out who did, and revoke the roles' sessions",
                site.bucket.unwrap_or_default(),
                named(&unknown.refused)
            );
            self.warn(stored, "UnknownSigningKey", note);
        }
        // The rest of the record would tell the requests that the issuer is in order.
        let stock =
            Record { keys: next.keys.clone(), published: next.published.clone(), ..stored.record.clone() };
        stored.write(&stock).await
    }

    async fn converge(
        &self,
        issuers: &dyn Issuers,
        root: &Data,
        site: Site<'_>,
        next: &mut Record,
        answers: &Answers,
        now: Timestamp,
    ) -> Result<()> {
        // A key stays in the record until it has left the bucket, or it would be found there as an unknown one.
        let mut expired = next.clone();
        let former = rule::expire(&mut expired, now, self.options.oidc_key_retention);
        issuers.publish_keys(root, site, &expired.jwks()).await?;
        *next = expired;
        issuers.confirm_keys(root, site, &answers.keys()).await?;
        rule::set_provider(next, &issuers.ensure_provider(root, site, &self.options.token_audience).await?);
        for url in former {
            match issuers.remove_provider(root, &url).await {
                Ok(()) => next.providers.retain(|provider| provider.url != url),
                Err(failure) => {
                    tracing::warn!(url, %failure, "cannot delete the former issuer's provider yet")
                }
            }
        }
        Ok(())
    }

    /// Keeps the outcome of a comparison with the cloud, and sets the time of the next.
    fn remember(&mut self, goal: Goal, means: (u64, String), outcome: Result<()>) {
        let every = self.options.root_check_every.min(self.options.resync_every);
        let pause = match &outcome {
            Ok(()) => {
                (self.reached, self.failures) = (Some(goal.clone()), 0);
                jitter(every)
            }
            Err(Failure { cause, .. }) => {
                if *cause == Cause::Refused {
                    self.roots.doubt();
                }
                self.failures = self.failures.saturating_add(1);
                RETRY.delay(self.failures - 1).min(every)
            }
        };
        // A period too long for the clock is as good as a day.
        let again_at = Instant::now() + pause.min(Duration::from_secs(86400));
        self.last = Some(Attempt { goal, means, outcome, again_at });
    }

    fn warn(&self, stored: &Stored, reason: &'static str, note: String) {
        tracing::warn!("{note}");
        if let Some(secret) = &stored.secret {
            self.shell.events.warning(secret.object_ref(&()), reason, note);
        }
    }

    /// Tells what has changed, in the log and in Events on the record's Secret.
    fn announce(&self, stored: &Stored, before: &Record) {
        let (Some(secret), after) = (&stored.secret, &stored.record) else { return };
        let warn = |reason: &'static str, note: String| self.warn(stored, reason, note);
        if !after.silent.is_empty() && after.silent != before.silent {
            warn(
                "ApiServerSilent",
                format!("no signing key is withdrawn for now: {}", after.silent.join("; ")),
            );
        }
        match after.problem() {
            Some(problem) if before.problem() != Some(problem) => warn("IssuerStale", problem.to_owned()),
            None if before.problem().is_some() || Goal::of(before) != Goal::of(after) => {
                let keys = text::some_of(after.keys.iter().map(|key| key.jwk.id()), 5);
                let note =
                    format!("issuer {} is in order, with the keys {keys}", after.url().unwrap_or_default());
                tracing::info!("{note}");
                self.shell.events.normal(secret.object_ref(&()), "IssuerPublished", note);
            }
            _ => {}
        }
    }
}
