//! Carries out the steps that [`super::plan`] chooses.
//!
//! A pass that has nothing to do runs on caches. Before its first step, everything is read afresh.

use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Duration;

use jiff::Timestamp;
use keyturn_clouds::failure::{Cause, Result, Tolerate};
use keyturn_clouds::secret::Data;
use keyturn_clouds::{CloudKey, Granted, Minter, Platform};
use keyturn_common::duration;
use tokio::time::Instant;

use super::plan::{Held, Seen, Step, plan};
use super::policy::{self, Policy};
use super::record::{Reason, Record, Stored};
use super::state::{FORMAT, State};
use super::{ROTATIONS, held, identity, overlap, unfinished};
use crate::reconcile::{Pass, Phase};
use crate::root::Root;
use crate::setup::Cloud;

pub const NOT_ACCEPTED: &str = "KeyNotAccepted";
const PATIENCE: Duration = Duration::from_secs(600);
/// One success does not prove that a key has reached every server of the cloud.
const PROBES: u32 = 3;
const BETWEEN_PROBES: Duration = Duration::from_millis(200);
/// More than any sequence needs: a bound on a cloud that contradicts itself.
const MOST_STEPS: u32 = 30;

struct Rotation<'a, 'b> {
    pass: &'a mut Pass<'b>,
    platform: &'a dyn Platform,
    minter: &'a dyn Minter,
    root: &'a Data,
    name: &'a str,
    policy: Option<Policy>,
    granted: Granted,
    held: Held,
    stored: Stored,
    cloud_is_live: bool,
    cluster_is_live: bool,
    overlap_is_over: bool,
}

pub async fn run(
    pass: &mut Pass<'_>,
    cloud: &Cloud,
    minter: &dyn Minter,
    root: &Root,
    name: &str,
    policy: Option<Policy>,
) -> Result<()> {
    let remembered = pass.memo.granted.take().filter(|_| pass.is_checked(&root.digest));
    let id = minter.key_id(&pass.held(&*cloud.platform)).filter(|_| remembered.is_some());
    // The status may have been lost since the look that is remembered.
    if remembered.is_some() {
        pass.findings.provider_status = Some(minter.provider_status(identity(pass, name)));
    }
    let mut rotation = Rotation {
        stored: Stored::cached(pass),
        platform: &*cloud.platform,
        root: &root.data,
        granted: remembered.unwrap_or_default(),
        held: id.map_or(Held::NoSecret, Held::Good),
        cloud_is_live: false,
        cluster_is_live: false,
        overlap_is_over: false,
        pass,
        minter,
        name,
        policy,
    };
    rotation.advance().await?;
    // No list proves that the lost key does not exist, not even an empty one, until it has had time to show.
    if rotation.pass.memo.lost_key.is_some_and(|lost| lost.elapsed() < held::PROPAGATION) {
        rotation.pass.recheck_within(held::PROPAGATION / 4);
    }
    if matches!(rotation.held, Held::Good(_)) {
        rotation.pass.note_checked(&root.digest);
        rotation.pass.memo.granted = Some(Granted { created: false, ..rotation.granted });
    }
    Ok(())
}

impl Rotation<'_, '_> {
    async fn advance(&mut self) -> Result<()> {
        if self.held == Held::NoSecret {
            self.look_at_cloud().await?;
        }
        for _ in 0..MOST_STEPS {
            let step = self.plan();
            let only_waits = step == Step::Retire && !self.overlap_is_over;
            let tidies = step == Step::Rest && self.stored.exists();
            let acts = tidies || !(step == Step::Rest || only_waits);
            if acts && !self.cloud_is_live {
                self.look_at_cloud().await?;
            } else if acts && !self.cluster_is_live && step != Step::FirstKey {
                self.pass.confirm().await?;
                let cached = self.record();
                (self.stored, self.cluster_is_live) = (Stored::load(self.pass).await?, true);
                // A lagging record may have had the time of an earlier publication.
                self.overlap_is_over &= self.record() == cached;
            } else if Box::pin(self.take(step)).await?.is_break() {
                return Ok(());
            }
        }
        Err(Cause::Passing.because(format!("the keys of cloud identity {} keep changing", self.name)))
    }

    async fn look_at_cloud(&mut self) -> Result<()> {
        self.pass.confirm_request().await?;
        let converged = self.minter.converge(self.root, identity(self.pass, self.name)).await;
        self.granted = converged.inspect_err(|_| unfinished::mark(self.pass, self.minter))?;
        self.pass.findings.provider_status =
            Some(self.minter.provider_status(identity(self.pass, self.name)));
        self.held =
            held::judge(self.pass, self.platform, self.minter, Some(self.root), Some(&self.granted)).await?;
        self.pass.findings.spoiled = matches!(self.held, Held::NoSecret | Held::Broken);
        self.cloud_is_live = true;
        Ok(())
    }

    fn record(&self) -> Option<Record> {
        self.stored.record().filter(|record| record.identity == self.name)
    }

    fn key(&self) -> Data {
        self.minter.render(&self.pass.held(self.platform), Some(self.root))
    }

    /// The state that goes with the Secret's key, if that is good.
    fn good_state(&self) -> Option<State> {
        let Held::Good(id) = &self.held else { return None };
        Some(held::state_of(self.pass, self.name, id, &self.key(), Some(&self.granted)))
    }

    fn plan(&self) -> Step {
        let (record, state) = (self.record(), self.pass.target.as_deref().and_then(State::of));
        let staged = self.minter.key_id(&self.stored.staged());
        let can_work = |id: &str| match self.granted.keys.iter().find(|key| key.id == id) {
            Some(key) => key.active,
            None => {
                !self.granted.created && record.as_ref().is_some_and(|record| held::is_fresh(record.started))
            }
        };
        let trigger = policy::trigger(&self.pass.request.metadata);
        plan(&Seen {
            held: &self.held,
            state: state.as_ref(),
            record: record.as_ref(),
            staged: staged.as_deref().map(|id| (id, can_work(id))),
            keys: &self.granted.keys,
            key_limit: self.minter.key_limit(),
            due: self
                .policy
                .zip(self.good_state())
                .and_then(|(policy, state)| policy.due(&state, trigger.as_ref(), Timestamp::now())),
        })
    }

    async fn take(&mut self, step: Step) -> Result<ControlFlow<()>> {
        tracing::debug!(?step, identity = self.name, "minting");
        match (step, self.record()) {
            (Step::Rest, _) => return self.rest().await.map(Break),
            (Step::FirstKey, _) => {
                let key = self.create_key().await?;
                self.publish(&key, Timestamp::now(), policy::trigger(&self.pass.request.metadata), None)
                    .await?;
            }
            (Step::Begin(reason), _) => self.begin(reason).await?,
            (Step::Resume(old), _) => self.resume(old).await?,
            (Step::DeleteKey(id), _) => self.delete_key(&id).await?,
            (Step::CreateKey, Some(record)) => {
                self.pass.findings.rotation = Some(Phase::new("CreatingKey", "a new key is being made"));
                let key = self.create_key().await?;
                self.stored.save(self.pass, &Record { started: Timestamp::now(), ..record }, &key).await?;
            }
            (Step::RevokeAgain, Some(record)) => {
                self.save(Record { reason: Reason::Revocation, again: true, ..record }).await?;
            }
            (Step::Publish { verify }, Some(record)) => return self.publish_staged(record, verify).await,
            (Step::Stamp, Some(record)) => self.stored.stamp(self.pass, record).await?,
            (Step::Retire, Some(record)) => return self.retire(record).await,
            (Step::Finish, Some(record)) if record.again => self.begin(Reason::Revocation).await?,
            (Step::Finish, _) | (_, None) => self.stored.delete(self.pass).await?,
        }
        Ok(Continue(()))
    }

    async fn rest(&mut self) -> Result<()> {
        self.pass.findings.rotation = None;
        if let Some(state) = self.good_state() {
            if let Some(at) = self.policy.and_then(|policy| policy.rotate_at(&state)) {
                self.pass.wake_within(duration::until(at, Timestamp::now()));
            }
            self.write(&self.key(), &State { rotation: None, ..state }).await?;
        }
        self.stored.delete(self.pass).await
    }

    async fn write(&mut self, key: &Data, state: &State) -> Result<()> {
        self.pass.write_target(self.platform, key, &self.granted.annotations, Some(state)).await
    }

    async fn save(&mut self, record: Record) -> Result<()> {
        self.stored.save(self.pass, &record, &self.stored.staged()).await
    }

    async fn begin(&mut self, reason: Reason) -> Result<()> {
        let mut old: Vec<String> = self.granted.keys.iter().map(|key| key.id.clone()).collect();
        if self.minter.key_id(&self.stored.staged()).is_some_and(|staged| !old.contains(&staged)) {
            self.pass.memo.lost_key = Some(Instant::now());
        }
        old.extend(self.good_state().map(|state| state.key).filter(|id| !old.contains(id)));
        let trigger = policy::trigger(&self.pass.request.metadata);
        self.stored
            .save(self.pass, &Record::new(self.pass.key(), self.name, reason, old, trigger), &Data::default())
            .await?;
        self.overlap_is_over = false;
        self.pass
            .announce("RotationStarted", format!("replacing the key of {} ({})", self.name, reason.label()));
        Ok(())
    }

    async fn resume(&mut self, old: Vec<String>) -> Result<()> {
        let Some(state) = self.good_state() else { return Ok(()) };
        let record =
            Record::new(self.pass.key(), self.name, Reason::Repair, old.clone(), state.trigger.clone());
        self.write(&self.key(), &State { rotation: Some(old), ..state }).await?;
        self.stored.save(self.pass, &record, &self.key()).await
    }

    async fn create_key(&mut self) -> Result<Data> {
        // An earlier attempt may have made a key that the cloud does not list yet.
        if !self.granted.created {
            self.pass.recheck_within(held::PROPAGATION / 4);
        }
        let key = self.minter.create_key(self.root, identity(self.pass, self.name)).await;
        if key.as_ref().is_err_and(|failure| failure.cause == Cause::Passing) {
            self.pass.memo.lost_key = Some(Instant::now());
        }
        let key = key?;
        let id = self
            .minter
            .key_id(&key)
            .ok_or_else(|| Cause::Passing.because("the cloud returned a key with no id"))?;
        self.granted.keys.push(CloudKey { id, active: true, created: Some(Timestamp::now()) });
        Ok(self.minter.render(&key, Some(self.root)))
    }

    async fn delete_key(&mut self, id: &str) -> Result<()> {
        self.minter.delete_key(self.root, identity(self.pass, self.name), id).await?;
        self.granted.keys.retain(|key| key.id != id);
        tracing::info!(identity = self.name, "revoked a key");
        Ok(())
    }

    async fn publish(
        &mut self,
        key: &Data,
        created: Timestamp,
        trigger: Option<String>,
        rotation: Option<Vec<String>>,
    ) -> Result<()> {
        let id = self.minter.key_id(key).unwrap_or_default();
        let state = State {
            v: FORMAT,
            identity: self.name.to_owned(),
            key: id.clone(),
            digest: key.digest(),
            created,
            trigger,
            rotation,
        };
        self.write(key, &state).await?;
        (self.held, self.pass.findings.spoiled) = (Held::Good(id), false);
        Ok(())
    }

    async fn publish_staged(&mut self, mut record: Record, verify: bool) -> Result<ControlFlow<()>> {
        let key = self.minter.render(&self.stored.staged(), Some(self.root));
        if verify && !self.is_accepted(&key, &record).await? {
            return Ok(Break(()));
        }
        // Pods that started since an earlier publication may have got something else.
        if record.published.take().is_some() {
            self.save(record.clone()).await?;
        }
        self.publish(&key, record.started, record.trigger, Some(record.old)).await?;
        self.overlap_is_over = false;
        self.pass.announce(
            "KeyPublished",
            format!("published a new key in Secret {}", self.pass.request.target()),
        );
        Ok(Continue(()))
    }

    /// If the cloud does not accept the key yet, the pass is told so and when to try again.
    async fn is_accepted(&mut self, key: &Data, record: &Record) -> Result<bool> {
        let waited = duration::until(Timestamp::now(), record.started);
        self.pass.findings.rotation = Some(verifying(waited));
        for probe in 0..PROBES {
            if probe > 0 {
                tokio::time::sleep(BETWEEN_PROBES).await;
            }
            if self.minter.try_key(key).await.unless(Cause::Refused)?.is_none() {
                self.pass
                    .wake_within((waited / 4).clamp(Duration::from_millis(500), Duration::from_secs(60)));
                return Ok(false);
            }
        }
        Ok(true)
    }

    async fn retire(&mut self, record: Record) -> Result<ControlFlow<()>> {
        let Some(state) = self.good_state() else { return Ok(Break(())) };
        let key = self.key();
        if !self.overlap_is_over {
            let old_is_gone =
                self.granted.keys.iter().all(|key| key.id == state.key) && !held::is_fresh(record.started);
            self.overlap_is_over =
                match record.published.filter(|_| record.reason != Reason::Revocation && !old_is_gone) {
                    Some(published) => overlap::is_over(self.pass, published, self.policy).await?,
                    None => true,
                };
            return if self.overlap_is_over {
                Ok(Continue(()))
            } else {
                self.write(&key, &state).await.map(Break)
            };
        }
        if !self.is_accepted(&key, &record).await? {
            return Ok(Break(()));
        }
        self.pass.findings.rotation = Some(Phase::new("RetiringKey", "the old key is being revoked"));
        let listed = self.granted.keys.iter().map(|key| key.id.clone());
        let old: std::collections::BTreeSet<String> =
            listed.chain(record.old).filter(|id| *id != state.key).collect();
        for id in old {
            self.delete_key(&id).await?;
        }
        self.write(&key, &State { rotation: None, ..state }).await?;
        ROTATIONS.with_label_values(&[record.reason.label()]).inc();
        self.pass.announce("Rotated", format!("revoked the old key of {}", self.name));
        Ok(Continue(()))
    }
}

fn verifying(waited: Duration) -> Phase {
    match waited < PATIENCE {
        true => Phase::new("VerifyingKey", "the old key stays until the cloud accepts the new one"),
        false => Phase::new(
            NOT_ACCEPTED,
            "the cloud has refused the new key for over 10 minutes; the old one stays",
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mint::STUCK_PHASES;

    #[test]
    fn a_key_that_is_refused_for_ten_minutes_needs_a_person() {
        let is_stuck = |seconds| STUCK_PHASES.contains(&verifying(Duration::from_secs(seconds)).reason);
        assert_eq!([0, 599, 600].map(is_stuck), [false, false, true]);
    }
}
