//! Runs the rounds for as long as something asks for the issuer.
//!
//! The API server has no watch for its signing keys, so they are polled.

use std::sync::Arc;
use std::time::Duration;

use keyturn_common::api::request::CredentialsRequest;
use keyturn_common::mode::Mode;
use keyturn_common::shell::Shell;
use keyturn_common::task::sleep_until;
use keyturn_rules::failure::{Cause, Result};
use keyturn_rules::issuer::Record;
use tokio::sync::watch;
use tokio::time::sleep;

use super::gauges::Gauges;
use super::record::Stored;
use super::round::Rounds;
use super::trust::{Issuer, asks_for_a_role, asks_from_a_shard};
use crate::flags::Options;
use crate::objects::Objects;
use crate::root::Roots;
use crate::setup::Setup;

const AFTER_FAILED_ROUND: Duration = Duration::from_secs(1);

pub struct Keeper<'a> {
    pub shell: &'a Shell,
    pub options: &'a Options,
    pub objects: &'a Objects,
    pub roots: &'a Roots,
    pub issuer: &'a Issuer,
}

impl Keeper<'_> {
    pub async fn run(&self, mut setups: watch::Receiver<Arc<Setup>>) {
        let gauges = Gauges;
        let mut is_asked = false;
        loop {
            gauges.show(&Record::default());
            let setup = setups.borrow_and_update().clone();
            let is_asked_by_shard = self.objects.requests.values().iter().any(|it| asks_from_a_shard(it));
            if self.is_wanted(&setup, std::mem::take(&mut is_asked) || is_asked_by_shard) {
                drop(setup);
                Box::pin(self.keep(&mut setups, &gauges)).await;
                continue;
            }
            if setup.is_manual() && self.options.oidc_bucket().is_some() {
                tracing::warn!("--oidc-bucket has no effect in mode Manual");
            }
            drop(setup);
            tokio::select! {
                Ok(()) = setups.changed() => {}
                () = self.issuer.asked.notified() => is_asked = true,
            }
        }
    }

    /// An annotation alone is not enough, since a CredentialsPolicy may deny its request: a pass must have asked.
    fn is_wanted(&self, setup: &Setup, is_asked: bool) -> bool {
        let roles = setup.cloud.as_ref().and_then(|cloud| cloud.platform.roles());
        match (&setup.settings.mode, roles) {
            (Ok(Mode::Manual), _) => false,
            _ if self.options.oidc_bucket().is_some() => true,
            (_, None) => false,
            (Ok(Mode::Federate), _) => true,
            (_, Some(roles)) => {
                let needs_it =
                    |it: &CredentialsRequest| asks_for_a_role(it) || roles.recorded_name(it).is_some();
                is_asked && self.objects.requests.values().iter().any(|it| needs_it(it))
            }
        }
    }

    /// Returns when nothing asks for the issuer any more.
    async fn keep(&self, setups: &mut watch::Receiver<Arc<Setup>>, gauges: &Gauges) {
        let (mut rounds, mut root) =
            (Rounds::new(self.shell, self.options, self.roots), self.roots.changes());
        let (every, mut told) = (self.options.oidc_poll_every, None);
        loop {
            let setup = setups.borrow_and_update().clone();
            let outcome = match self.is_wanted(&setup, true) {
                // The mode is not known, so this is no sign that federation has ended.
                _ if setup.settings.mode.is_err() => {
                    Err(Cause::Blocked.because("the cluster's settings cannot be used"))
                }
                true => rounds.run(&setup).await.map(|record| gauges.show(&record)),
                false => match self.rest(&setup).await {
                    Err(failure) if failure.cause.is_passing() => Err(failure),
                    _ => return,
                },
            };
            let failure = outcome.err();
            if let Some(failure) = failure.as_ref().filter(|failure| failure.cause != Cause::Outdated) {
                gauges.show_stale();
                if told.as_ref() != Some(failure) {
                    tracing::warn!(%failure, "cannot keep the issuer");
                }
            }
            let pause = if failure.is_some() { every.min(AFTER_FAILED_ROUND) } else { every };
            told = failure;
            tokio::select! {
                Ok(()) = setups.changed() => {}
                () = root.next() => {}
                () = sleep(pause) => {}
                () = sleep_until(rounds.retry_at()) => {}
            }
        }
    }

    /// Says in the record that it is no longer kept current.
    async fn rest(&self, setup: &Setup) -> Result<()> {
        let mut stored = Stored::read(self.shell, &setup.settings.cluster.uid).await?;
        let mut idle = Record { idle: stored.secret.is_some(), fault: None, ..stored.record.clone() };
        // Nobody sees what is served from now on, and the admin may publish keys by hand.
        idle.published = None;
        idle.keys.iter_mut().for_each(|key| key.unserved_since = None);
        idle.providers.iter_mut().for_each(|provider| provider.unserved_since = None);
        stored.write(&idle).await
    }
}
