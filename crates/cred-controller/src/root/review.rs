//! The edge of the rule for roots: gathers what it needs, records its decision, and puts that into words.
//!
//! The record is written before a root is handed out, so the next leader decides in the same way.

use jiff::Timestamp;
use keyturn_clouds::Accepted;
use keyturn_common::api::request::condition;
use keyturn_common::names::ADOPT;
use keyturn_common::shell::Shell;
use keyturn_rules::failure::{Cause, Failure, Result};
use keyturn_rules::secret::Data;

use super::adoption::Move;
use super::copies::{self, Found};
use super::evidence::{Finding, learn, recall};
use super::record::{Answer, Findings, Record, Stored};
use super::refusals;
use super::rule::{Decision, New, Published, decide};
use super::standing::Fallback;
use crate::objects::Objects;
use crate::setup::Cloud;

/// Every shard reviews a new root at the same moment, and the first to write the record wins.
const MOST_CLASHES: u32 = 3;

pub struct Review<'a> {
    pub shell: &'a Shell,
    pub objects: &'a Objects,
    pub cloud: &'a Cloud,
    pub root: &'a Data,
    /// What a copy of it holds, unless it is malformed or a role.
    pub copy: Option<&'a Data>,
    /// What the cloud has just said, or `None` if it is not to be asked.
    pub heard: Option<&'a Result<Accepted>>,
    pub is_adopted: bool,
    /// The copy that this process last handed out. Every Secret that held it may have been deleted.
    pub last_copy: Option<&'a Data>,
}

#[derive(Default)]
pub struct Ruling {
    /// Why the root may not be used.
    pub fault: Option<Failure>,
    /// Why it is used without the cloud's yes.
    pub unchecked: Option<Failure>,
    pub account: Option<String>,
    pub fallback: Option<Fallback>,
    pub left_behind: Option<String>,
    /// A call got no answer, so the review is to be repeated soon.
    pub is_provisional: bool,
}

/// What the rule is asked, and what its decision needs.
struct Case {
    new: New,
    published: Published,
    finding: Finding,
    /// The published root.
    old: Option<Data>,
    /// The cluster's account and the new root's, if they differ and the cluster has used its own.
    moves: Option<(String, String)>,
    is_provisional: bool,
}

impl Review<'_> {
    pub async fn run(&self) -> Result<Ruling> {
        let mut clashes = 0;
        loop {
            let stored = Stored::read(self.shell, self.cloud.provider).await?;
            let mut record = self.brought_up_to_date(stored.record.clone());
            let case = self.gather(&mut record).await;
            let (ruling, moved) = self.enact(case, &mut record);
            match stored.write(record).await {
                Ok(()) => {
                    moved.iter().for_each(|moved| moved.announce(self.shell, self.cloud));
                    return Ok(ruling);
                }
                Err(failure) if failure.cause == Cause::Outdated && clashes < MOST_CLASHES => clashes += 1,
                // A root that works must not wait for our own bookkeeping.
                Err(failure) => {
                    tracing::warn!(%failure, "the decision about the root is not on record yet");
                    return Ok(Ruling { is_provisional: true, left_behind: None, ..ruling });
                }
            }
        }
    }

    fn brought_up_to_date(&self, stored: Option<Record>) -> Record {
        let digest = self.root.digest();
        let is_first = stored.is_none();
        let mut record = stored.unwrap_or_default();
        if record.latest.digest != digest {
            let answer = is_first.then(|| self.reported_refusal()).flatten();
            record.latest = Findings { digest, answer, published: None };
        }
        match self.heard {
            Some(Ok(Accepted { account, unreached })) if unreached.is_empty() => {
                record.latest.answer = Some(Answer::Accepted { account: account.clone() });
            }
            Some(Err(Failure { cause: Cause::RootRefused, message })) => {
                record.latest.answer = Some(Answer::Refused { message: message.clone() });
            }
            _ => {}
        }
        record.left_behind.take_if(|_| !self.is_adopted);
        record
    }

    /// The first release kept no record, and left a refusal only in the requests' conditions.
    fn reported_refusal(&self) -> Option<Answer> {
        let requests = self.objects.requests.values();
        let failures = requests.iter().flat_map(|request| request.failures());
        let found =
            failures.filter(|it| it.reason == "RootCredentialRefused").min_by_key(|it| it.message.len())?;
        let message = found.message.trim_start_matches(condition::PROVISION_FAILURE_PREFIX).to_owned();
        Some(Answer::Refused { message })
    }

    /// Tries the published root if the rule asks for that, and enters the answer in the record.
    async fn gather(&self, record: &mut Record) -> Case {
        let finding = Finding::of(self.heard, record.latest.answer.as_ref());
        let is_in_use = !self.objects.secrets.keys().is_empty()
            || self.objects.requests.values().iter().any(|request| request.has_finalizer());
        let accounts = record.account.clone().zip(finding.account.clone());
        let moves = accounts.filter(|(from, to)| from != to && is_in_use);
        // The common case looks at no Secret.
        let found = match (finding.new, &moves) {
            (New::Accepted, None) => Found::Nothing,
            _ => self.find_published(record),
        };
        let old = if let Found::Copy(old) = &found { Some(old) } else { None };
        let route = |root| self.cloud.platform.route(root);
        let new = match finding.new {
            New::Accepted if moves.is_some() => {
                New::OfAnotherAccount { is_adopted: self.is_adopted && record.left_behind.is_none() }
            }
            New::OutOfReach { is_elsewhere } => New::OutOfReach {
                is_elsewhere: is_elsewhere || old.is_some_and(|old| route(old) != route(self.root)),
            },
            new => new,
        };
        let trial = &mut record.latest.published;
        trial.take_if(|trial| old.is_some_and(|old| old.digest() != trial.copy));
        let mut published = recall(&found, trial.as_ref(), &finding.unreached, Timestamp::now());
        let mut is_provisional = false;
        if let (Decision::AskAboutPublished, Some(old)) = (decide(new, published), old) {
            let (tried, _) = refusals::verify(self.shell, &*self.cloud.platform, old).await;
            is_provisional = tried.as_ref().is_err_and(|failure| !refusals::is_refusal(failure));
            published = learn(trial, old.digest(), tried, &finding.unreached, Timestamp::now());
        }
        Case { new, published, old: old.cloned(), finding, moves, is_provisional }
    }

    fn enact(&self, case: Case, record: &mut Record) -> (Ruling, Option<Move>) {
        let Case { new, published, finding, old, moves, is_provisional } = case;
        let (mut ruling, mut moved) = (Ruling { is_provisional, ..Default::default() }, None);
        let decision = decide(new, published);
        match decision {
            Decision::Publish | Decision::Adopt => {
                moved = moves.map(|(from, to)| Move::new(self.cloud, self.objects, from, to));
                record.left_behind = moved.as_ref().map(Move::note).or(record.left_behind.take());
                record.account = finding.account.or(record.account.take());
            }
            Decision::PublishUnchecked => ruling.unchecked = finding.failure,
            Decision::PublishDespiteFault => {
                let refused = record.latest.published.as_ref().filter(|trial| !trial.works);
                let replaces = refused.filter(|_| self.copy.is_some()).map(|trial| trial.copy.clone());
                let why = "it is published all the same, since the cloud refuses the earlier root too";
                ruling.fault = finding.failure.map(|failure| match replaces {
                    Some(_) => failure.cause.because(format!("{failure}; {why}")),
                    None => failure,
                });
                ruling.fallback = self.copy.map(|copy| Fallback::new(copy.clone(), replaces));
            }
            Decision::HoldBack | Decision::AskAboutPublished => {
                ruling.fallback = old.map(|old| Fallback::new(old, None));
                ruling.fault = self.reason_to_hold(new, published, moves, finding.failure);
            }
        }
        if let Some(copy) = self.copy.filter(|_| decision != Decision::HoldBack) {
            record.publish(copy.digest());
        }
        (Ruling { account: record.account.clone(), left_behind: record.left_behind.clone(), ..ruling }, moved)
    }

    fn reason_to_hold(
        &self,
        new: New,
        published: Published,
        moves: Option<(String, String)>,
        fault: Option<Failure>,
    ) -> Option<Failure> {
        let reason = match (moves, new) {
            (Some((ours, theirs)), _) => format!(
                "root Secret {} is held back, since it is for {theirs} and this cluster uses {ours}; put back a root \
                 for that or, to move the cluster, annotate the Secret with {ADOPT}=true",
                self.cloud.provider.root()
            ),
            (None, New::OutOfReach { .. }) => format!(
                "{}; it is held back, since the earlier root reaches the cloud: correct the host or the CA or, to \
                 publish it unchecked, annotate the Secret with keyturn.dev/verify=false",
                fault?
            ),
            // The consumers of an earlier password may be what keeps the account locked.
            (None, New::Refused)
                if published == Published::Unknown && self.cloud.platform.is_password(self.root) =>
            {
                let remedy = "if it is right, annotate the Secret with keyturn.dev/verify=false";
                return fault.map(|fault| fault.cause.because(format!("{fault}; {remedy}")));
            }
            (None, _) => return fault,
        };
        Some(Cause::RootHeldBack.because(reason))
    }

    fn find_published(&self, record: &Record) -> Found {
        let secrets = self.objects.secrets.values();
        let held = secrets.iter().map(|secret| crate::shape::own_data(&*self.cloud.platform, secret));
        copies::find(&record.copies, held.chain(self.last_copy.cloned()), self.copy)
    }
}
