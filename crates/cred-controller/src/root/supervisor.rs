//! Keeps the root's standing current, asking the cloud once for each value however many requests use it.

use std::sync::Arc;
use std::time::Duration;

use keyturn_clouds::Verdict;
use keyturn_clouds::failure::{Cause, Failure};
use keyturn_clouds::secret::{Data, Secret};
use keyturn_common::apiserver;
use keyturn_common::mode::{Mode, ROOT_ANNOTATION};
use keyturn_common::platform::{Provider, ROOT_NAMESPACE};
use keyturn_common::shell::Shell;
use keyturn_common::task::sleep_until;
use keyturn_common::watch::Changes;
use kube::Api;
use kube::api::Patch;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::Instant;

use super::inquiry::{Inquiry, reported_refusal};
use super::standing::{Root, Roots, Standing};
use crate::flags::Options;
use crate::objects::Objects;
use crate::setup::{Cloud, Setup};

/// On the root: `false` publishes it without asking the cloud.
const VERIFY: &str = "keyturn.dev/verify";
const AFTER_FAILED_WRITE: Duration = Duration::from_secs(2);

pub struct Supervisor<'a> {
    pub shell: &'a Shell,
    pub options: &'a Options,
    pub objects: &'a Objects,
    pub roots: &'a Roots,
}

impl Supervisor<'_> {
    pub async fn run(&self, mut setups: watch::Receiver<Arc<Setup>>, mut route: Changes) {
        let mut inquiry = None;
        loop {
            let setup = setups.borrow_and_update().clone();
            let cloud = setup.cloud.as_ref().filter(|_| setup.settings.mode.is_ok());
            let mut changes = cloud.map_or_else(Changes::default, |cloud| cloud.root.changes());
            let next = match cloud {
                Some(cloud) => self.examine(&setup, cloud, &mut inquiry).await,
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
    async fn examine(&self, setup: &Setup, cloud: &Cloud, inquiry: &mut Option<Inquiry>) -> Option<Instant> {
        cloud.root.answered().await;
        let (name, mode) = (cloud.provider.root(), setup.settings.mode.clone().ok()?);
        let secret = match cloud.root.only() {
            Ok(Some(secret)) => secret,
            absent => {
                let missing = Cause::RootMissing.because(format!("Secret {name} does not exist"));
                let failure = absent.err().map_or(missing, |cause| Cause::Passing.because(cause));
                self.roots.state.lock().last_good = None;
                self.settle(setup, Err(failure.during("unable to fetch root cloud cred secret")), None);
                return None;
            }
        };
        let may_write = mode != Mode::Manual && self.options.shard.is_none();
        let (secret, mut retry) = match cloud.platform.repair_root(&secret).filter(|_| may_write) {
            Some(repair) => amend(self.shell, cloud, secret, repair).await,
            None => (secret, None),
        };
        let standing = match cloud.platform.passthrough(&secret.data) {
            Err(failure) => {
                *inquiry = None;
                let cause =
                    if failure.cause == Cause::RootIncomplete { failure.cause } else { Cause::RootMalformed };
                Err(cause.because(format!("root Secret {name} is malformed: {failure}")))
            }
            Ok(passthrough) => {
                let verify = mode != Mode::Manual
                    && secret.metadata.annotation(VERIFY).map(str::trim) != Some("false");
                let fresh = Inquiry::new(cloud, &secret, verify, mode);
                let inquiry = match inquiry {
                    Some(known) if known.is_about_the_same(&fresh) => known,
                    _ => {
                        let begins_term =
                            self.roots.state.lock().standing.take().is_none() && inquiry.is_none();
                        let refusal = if begins_term {
                            let requests = self.objects.requests.values();
                            requests
                                .iter()
                                .filter_map(|request| reported_refusal(request))
                                .min_by_key(|it| it.message.len())
                        } else {
                            inquiry.as_ref().and_then(|earlier| earlier.refusal_for(&fresh))
                        };
                        inquiry.insert(fresh.after(refusal))
                    }
                };
                let verdict = tokio::select! {
                    biased;
                    verdict = inquiry.answer(self.shell, self.options.root_check_every) => verdict,
                    // The cloud may be slow to answer, and the answer no longer matters.
                    () = replaced(cloud, &secret.data) => return Some(Instant::now()),
                };
                retry = retry.into_iter().chain([inquiry.due()]).min();
                verdict.map(|verdict| {
                    Arc::new(Root {
                        digest: secret.data.digest(),
                        data: secret.data.clone(),
                        passthrough,
                        verdict,
                        verify,
                    })
                })
            }
        };
        let (secret, failed) = match annotation(cloud.provider, mode, &standing).filter(|_| may_write) {
            Some(word) if secret.metadata.annotation(ROOT_ANNOTATION) != Some(word) => {
                tracing::info!(root = %name, mode = word, "the root's mode changed");
                amend(
                    self.shell,
                    cloud,
                    secret,
                    json!({"metadata": {"annotations": {ROOT_ANNOTATION: word}}}),
                )
                .await
            }
            _ => (secret, None),
        };
        self.roots.state.lock().last_good.take_if(|good| standing.is_err() && good.data == secret.data);
        self.settle(setup, standing, Some(secret.metadata.resource_version().to_owned()));
        retry.into_iter().chain(failed).min()
    }

    fn settle(&self, setup: &Setup, standing: Standing, version: Option<String>) {
        let mut state = self.roots.state.lock();
        state.version = version;
        if state.standing.as_ref().is_some_and(|(epoch, old)| *epoch == setup.epoch && *old == standing) {
            return;
        }
        match &standing {
            Ok(root) => state.last_good = Some(root.clone()),
            Err(_) if setup.is_manual() => {}
            Err(failure) => tracing::warn!("{failure}"),
        }
        state.standing = Some((setup.epoch, standing));
        drop(state);
        self.objects.wake_all();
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
        (Provider::Ovirt | Provider::KubeVirt, _) | (Provider::VSphere, Mode::Mint) | (_, Mode::Manual) => {
            None
        }
        (_, Mode::Mint) => Some("mint"),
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_lasting_fault_marks_a_root_insufficient() {
        let marked = |mode, cause: Cause| annotation(Provider::Aws, mode, &Err(cause.because("x")));
        assert_eq!(marked(Mode::Probe, Cause::RootIncomplete), Some("insufficient"));
        assert_eq!(marked(Mode::Probe, Cause::Passing), None);
        assert_eq!(marked(Mode::Mint, Cause::RootIncomplete), Some("mint"));
    }
}
