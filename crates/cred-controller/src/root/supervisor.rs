//! Keeps the root's standing current, asking the cloud once for each value however many requests use it.

use std::sync::Arc;
use std::time::Duration;

use keyturn_clouds::Verdict;
use keyturn_common::apiserver;
use keyturn_common::mode::{Mode, ROOT_ANNOTATION, ROOT_FAULT};
use keyturn_common::platform::{Provider, ROOT_NAMESPACE};
use keyturn_common::shell::Shell;
use keyturn_common::task::sleep_until;
use keyturn_common::watch::Changes;
use keyturn_rules::failure::{Cause, Failure};
use keyturn_rules::secret::{Data, Secret};
use kube::api::Patch;
use kube::{Api, Resource};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::Instant;

use super::adoption;
use super::inquiry::{Inquiry, Outcome};
use super::standing::{Roots, Standing};
use crate::flags::Options;
use crate::objects::Objects;
use crate::setup::{Cloud, Setup};

const AFTER_FAILED_WRITE: Duration = Duration::from_secs(2);

pub struct Supervisor<'a> {
    pub shell: &'a Shell,
    pub options: &'a Options,
    pub objects: &'a Objects,
    pub roots: &'a Roots,
}

impl Supervisor<'_> {
    pub async fn run(&self, mut setups: watch::Receiver<Arc<Setup>>, mut route: Changes) {
        let (mut inquiry, mut last_copy) = (None, None);
        loop {
            let setup = setups.borrow_and_update().clone();
            let cloud = setup.cloud.as_ref().filter(|_| setup.settings.mode.is_ok());
            let mut changes = cloud.map_or_else(Changes::default, |cloud| cloud.root.changes());
            let next = match cloud {
                Some(cloud) => self.examine(&setup, cloud, &mut inquiry, &mut last_copy).await,
                None => None,
            };
            tokio::select! {
                Ok(()) = setups.changed() => {}
                () = changes.next() => {}
                () = sleep_until(next) => {}
                () = route.next() => inquiry.iter_mut().for_each(Inquiry::route_changed),
                () = self.roots.doubted.notified() => inquiry.iter_mut().for_each(Inquiry::doubt),
            }
        }
    }

    /// Settles the root's standing, and returns when to look again.
    async fn examine(
        &self,
        setup: &Setup,
        cloud: &Cloud,
        inquiry: &mut Option<Inquiry>,
        last_copy: &mut Option<Data>,
    ) -> Option<Instant> {
        cloud.root.answered().await;
        let (name, mode) = (cloud.provider.root(), setup.settings.mode.clone().ok()?);
        let secret = match cloud.root.only() {
            Ok(Some(secret)) => secret,
            absent => {
                let missing = Cause::RootMissing.because(format!("Secret {name} does not exist"));
                let failure = absent.err().map_or(missing, |cause| Cause::Passing.because(cause));
                *last_copy = None;
                self.settle(setup, failure.during("unable to fetch root cloud cred secret").into(), None);
                return None;
            }
        };
        let may_write = mode != Mode::Manual && self.options.shard.is_none();
        let repair = cloud.platform.repair_root(&secret).filter(|_| may_write && setup.settings.is_complete);
        let (secret, retry) = match repair {
            Some(repair) => amend(self.shell, cloud, secret, repair).await,
            None => (secret, None),
        };
        let fresh = Inquiry::new(cloud, &secret, mode);
        let inquiry = match inquiry {
            Some(known) if known.is_about_the_same(&fresh) => known,
            _ => {
                self.roots.state.lock().standing = None;
                inquiry.insert(fresh)
            }
        };
        let every = self.options.root_check_every;
        let outcome = tokio::select! {
            biased;
            outcome = Box::pin(inquiry.outcome(self.shell, self.objects, last_copy.as_ref(), every)) => outcome,
            // The cloud may be slow to answer, and the answer no longer matters.
            () = replaced(cloud, &secret.data) => return Some(Instant::now()),
        };
        if let Ok(root) = &outcome.standing {
            *last_copy = root.passthrough.clone().filter(|_| root.verdict == Verdict::Passthrough);
            if let Some(note) = cloud.platform.renewal_fault(&root.data) {
                self.shell.events.warning(secret.object_ref(&()), "RootNotRenewed", note);
            }
        }
        let mut patch = outcome.left_behind.as_deref().map(adoption::spend);
        if let Some(word) = annotation(cloud.provider, mode, &outcome.standing).filter(|_| may_write)
            && secret.metadata.annotation(ROOT_ANNOTATION) != Some(word)
        {
            tracing::info!(root = %name, mode = word, "the root's mode changed");
            patch.get_or_insert_default()["metadata"]["annotations"][ROOT_ANNOTATION] = json!(word);
        }
        // `status-controller` reads only the root's metadata, and decides by this whether the cluster may upgrade.
        let can_mint = cloud.platform.minter().is_some();
        let fault = if self.shell.beside {
            fault_of(cloud.provider, can_mint, &outcome.standing)
        } else {
            Some(None)
        };
        if let Some(fault) = fault.filter(|fault| fault.as_deref() != secret.metadata.annotation(ROOT_FAULT))
        {
            patch.get_or_insert_default()["metadata"]["annotations"][ROOT_FAULT] = json!(fault);
        }
        let (secret, again) = match patch.filter(|_| may_write) {
            Some(patch) => amend(self.shell, cloud, secret, patch).await,
            None => (secret, None),
        };
        // The watch does not tell of our own write, and the record must learn that the consent is gone.
        let is_spent = outcome.left_behind.is_some() && may_write && again.is_none();
        self.settle(setup, outcome, Some(&secret));
        [retry, again, Some(inquiry.due()), is_spent.then(Instant::now)].into_iter().flatten().min()
    }

    fn settle(&self, setup: &Setup, outcome: Outcome, secret: Option<&Secret>) {
        let (Outcome { standing, fallback, .. }, mut state) = (outcome, self.roots.state.lock());
        state.version = secret.map(|secret| secret.metadata.resource_version().to_owned());
        let is_known = |(epoch, old): &(u64, Standing)| *epoch == setup.epoch && *old == standing;
        if state.standing.as_ref().is_some_and(is_known) && state.fallback == fallback {
            return;
        }
        if !setup.is_manual() {
            self.announce(&standing, secret);
        }
        (state.standing, state.fallback) = (Some((setup.epoch, standing)), fallback);
        drop(state);
        self.roots.settled.notify_one();
        self.roots.judged.notify_one();
        self.roots.changed.send_replace(());
        self.objects.wake_all();
    }

    /// Each request tells of a fault too, but there may be none yet.
    fn announce(&self, standing: &Standing, secret: Option<&Secret>) {
        let (reason, note) = match standing.as_ref().map(|root| &root.unchecked) {
            Ok(None) => return,
            Ok(Some(failure)) => {
                ("RootUnchecked", format!("using the root although it could not be checked: {failure}"))
            }
            Err(failure) => ("RootNotAccepted", failure.message.clone()),
        };
        tracing::warn!("{note}");
        if let Some(secret) = secret.filter(|_| self.options.shard.is_none()) {
            self.shell.events.warning(secret.object_ref(&()), reason, note);
        }
    }
}

async fn replaced(cloud: &Cloud, value: &Data) {
    let mut changes = cloud.root.changes();
    while cloud.root.values().pop().is_some_and(|root| root.data == *value) {
        changes.next().await;
    }
}

/// Patches the root. On failure it stays as it was, and the time to try again is returned too.
async fn amend(
    shell: &Shell,
    cloud: &Cloud,
    secret: Arc<Secret>,
    mut patch: Value,
) -> (Arc<Secret>, Option<Instant>) {
    patch["metadata"]["resourceVersion"] = json!(secret.metadata.resource_version);
    let secrets = Api::<Secret>::namespaced(shell.client.clone(), ROOT_NAMESPACE);
    match secrets
        .patch(secret.metadata.name(), &apiserver::patch_params(), &Patch::Merge(patch))
        .await
        .map_err(Failure::from)
    {
        Ok(amended) => {
            cloud.root.remember(
                &amended.metadata.key(),
                amended.metadata.resource_version(),
                amended.clone(),
            );
            (Arc::new(amended), None)
        }
        Err(failure) => {
            if failure.cause != Cause::Outdated {
                tracing::warn!(%failure, "cannot update the root Secret");
            }
            (secret, Some(Instant::now() + AFTER_FAILED_WRITE))
        }
    }
}

/// The value of the root's mode annotation, or `None` to leave it as it is.
fn annotation(provider: Provider, mode: Mode, standing: &Standing) -> Option<&'static str> {
    match (provider, mode) {
        (Provider::Ovirt | Provider::KubeVirt, _)
        | (Provider::VSphere, Mode::Mint | Mode::Federate)
        | (_, Mode::Manual) => None,
        (_, Mode::Mint | Mode::Federate) => Some("mint"),
        (_, Mode::Passthrough) => Some("passthrough"),
        (_, Mode::Probe) => {
            match standing.as_ref().map(|root| &root.verdict).map_err(|failure| failure.cause) {
                Ok(Verdict::Mint) => Some("mint"),
                Ok(Verdict::Passthrough) => Some("passthrough"),
                Ok(Verdict::Insufficient(_)) | Err(Cause::RootIncomplete | Cause::RootMalformed) => {
                    Some("insufficient")
                }
                Err(_) => None,
            }
        }
    }
}

/// Why the root could not serve a new request, if it could not. `None` while the cloud gives no answer.
fn fault_of(provider: Provider, can_mint: bool, standing: &Standing) -> Option<Option<String>> {
    let is_served_in_mode_mint = can_mint || matches!(provider, Provider::Ovirt | Provider::KubeVirt);
    match standing.as_ref().map(|root| &root.verdict) {
        Err(failure) if failure.cause.is_passing() => None,
        Err(failure) => Some(Some(failure.message.clone())),
        Ok(Verdict::Insufficient(lack)) => Some(Some(lack.to_string())),
        Ok(Verdict::Mint) if !is_served_in_mode_mint => {
            Some(Some(format!("mode Mint is not supported on {}", provider.name())))
        }
        Ok(Verdict::Passthrough) if standing.as_ref().is_ok_and(|root| root.passthrough.is_none()) => {
            Some(Some("it is a role, which mode Passthrough cannot copy".to_owned()))
        }
        Ok(_) => Some(None),
    }
}

#[cfg(test)]
mod tests {
    use super::super::standing::Root;
    use super::*;

    #[test]
    fn a_root_is_unusable_for_a_lasting_fault_and_an_outage_changes_nothing() {
        let with = |verdict| -> Standing {
            Ok(Arc::new(Root {
                data: Data::default(),
                digest: String::new(),
                passthrough: Some(Data::default()),
                verdict,
                verify: true,
                unchecked: None,
                account: None,
            }))
        };
        for (provider, standing, is_unusable) in [
            (Provider::Aws, with(Verdict::Mint), Some(false)),
            (Provider::Aws, with(Verdict::Passthrough), Some(false)),
            (Provider::Aws, with(Verdict::Insufficient("x".into())), Some(true)),
            (Provider::Aws, Err(Cause::RootRefused.because("x")), Some(true)),
            (Provider::Aws, Err(Cause::Unreachable.because("x")), None),
            (Provider::VSphere, with(Verdict::Mint), Some(true)),
            (Provider::KubeVirt, with(Verdict::Mint), Some(false)),
        ] {
            let fault = fault_of(provider, provider == Provider::Aws, &standing);
            assert_eq!(fault.map(|it| it.is_some()), is_unusable, "{}", provider.name());
        }
    }

    #[test]
    fn only_a_lasting_fault_marks_a_root_insufficient() {
        let marked = |mode, cause: Cause| annotation(Provider::Aws, mode, &Err(cause.because("x")));
        assert_eq!(marked(Mode::Probe, Cause::RootIncomplete), Some("insufficient"));
        assert_eq!(marked(Mode::Probe, Cause::Passing), None);
        assert_eq!(marked(Mode::Mint, Cause::RootIncomplete), Some("mint"));
    }
}
