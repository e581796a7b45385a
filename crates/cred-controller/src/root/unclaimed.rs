//! Reports the cloud identities that carry this cluster's mark and belong to no request. It never deletes one.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use keyturn_clouds::{Minter, Roles, Verdict, naming};
use keyturn_common::api::request::CredentialsRequest;
use keyturn_common::backoff::{Backoff, jitter};
use keyturn_common::mode::Mode;
use keyturn_common::shell::Shell;
use keyturn_common::{apiserver, text};
use keyturn_rules::failure::{Cause, Result};
use keyturn_rules::secret::Secret;
use keyturn_rules::stored::unclaimed::{self, UNCLAIMED};
use kube::api::{ListParams, Patch};
use kube::{Api, Resource};
use serde_json::json;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use super::standing::{Root, Roots};
use crate::objects::Objects;
use crate::setup::{Cloud, Setup};

/// A search takes many calls, so the pause after one is at least this many times as long as it took.
const REST: u32 = 4;

pub struct Search<'a> {
    pub shell: &'a Shell,
    pub objects: &'a Objects,
    pub roots: &'a Roots,
    pub every: Duration,
}

/// What there is to search for.
#[derive(Clone, Copy)]
struct Kinds<'a> {
    minter: Option<&'a dyn Minter>,
    roles: Option<&'a dyn Roles>,
    /// In mode Federate, the root needs no right to see the identities that have keys.
    is_federate: bool,
}

/// What the requests lay claim to.
#[derive(Default)]
struct Claims {
    names: BTreeSet<String>,
    /// The derived names of the requests that may yet find an identity whose name their status has lost.
    open: Vec<String>,
}

impl Claims {
    fn add(&mut self, cloud: &Cloud, minter: &dyn Minter, request: &CredentialsRequest) {
        if let Some(name) = minter.recorded_name(request) {
            self.names.insert(name);
        } else if let Ok(name) = minter.derive_name(request) {
            // One for another platform is never served.
            let is_ours = request.provider_kind().is_some_and(|kind| kind == cloud.provider.spec_kind());
            self.open.extend((is_ours && !request.was_served()).then(|| name.clone()));
            self.names.insert(name);
        }
    }
}

impl Search<'_> {
    /// Searches when there is a new root that mints or federates, when a request may have lost an identity, and now and then.
    pub async fn run(&self, setups: watch::Receiver<Arc<Setup>>) {
        let (mut searched, mut due, mut setbacks) = (String::new(), Instant::now(), 0);
        loop {
            let setup = setups.borrow().clone();
            let root = self.roots.standing(&setup).and_then(Result::ok);
            let root = root.filter(|root| root.verify && root.unchecked.is_none());
            let kinds = setup
                .cloud
                .as_ref()
                .zip(root.as_ref())
                .and_then(|(cloud, root)| Some((cloud, self.kinds(&setup, cloud, root)?)));
            let Some((root, (cloud, kinds))) = root.zip(kinds) else {
                self.roots.state.lock().unclaimed = None;
                searched.clear();
                self.roots.settled.notified().await;
                continue;
            };
            let is_new = searched != root.digest;
            if is_new || due <= Instant::now() {
                let began = Instant::now();
                let is_final = self.search(cloud, kinds, &root, is_new).await;
                let again = Backoff { first: Duration::from_secs(2), longest: self.every };
                due = Instant::now() + if is_final { jitter(self.every) } else { again.delay(setbacks) };
                (searched, setbacks) = (root.digest.clone(), if is_final { 0 } else { setbacks + 1 });
                sleep(began.elapsed() * REST).await;
            }
            // A root that is taken away is not to stay in memory.
            drop(root);
            tokio::select! {
                () = sleep_until(due) => {}
                () = self.roots.settled.notified() => {}
                () = self.roots.reminted.notified() => (due, setbacks) = (Instant::now(), 0),
            }
        }
    }

    /// `None` if there is nothing to search for. A cluster that does not federate is not searched for roles.
    fn kinds<'c>(&self, setup: &Setup, cloud: &'c Cloud, root: &Root) -> Option<Kinds<'c>> {
        let is_federate = matches!(setup.settings.mode, Ok(Mode::Federate));
        let minter = cloud.platform.minter().filter(|_| root.verdict == Verdict::Mint);
        let roles = cloud.platform.roles().filter(|_| !setup.is_manual());
        let roles = roles.filter(|roles| is_federate || !self.recorded_roles(*roles).is_empty());
        (minter.is_some() || roles.is_some()).then_some(Kinds { minter, roles, is_federate })
    }

    fn recorded_roles(&self, roles: &dyn Roles) -> BTreeSet<String> {
        self.objects.requests.values().iter().filter_map(|request| roles.recorded_name(request)).collect()
    }

    /// Returns whether another search soon would tell no more.
    async fn search(&self, cloud: &Cloud, kinds: Kinds<'_>, root: &Root, is_new_root: bool) -> bool {
        let warn = |reason, note: String| {
            tracing::warn!("{note}");
            for secret in cloud.root.values() {
                self.shell.events.warning(secret.object_ref(&()), reason, &note);
            }
        };
        let mut answers = Vec::new();
        if let Some(minter) = kinds.minter {
            match self.find(cloud, minter, root).await {
                Err(failure) if failure.cause == Cause::Denied && kinds.is_federate => {}
                answer => answers.push(answer),
            }
        }
        if let Some(roles) = kinds.roles {
            answers.push(self.find_roles(roles, root).await.map(|names| (names, true)));
        }
        let (mut found, mut is_final) = (None::<BTreeSet<String>>, true);
        for answer in answers {
            match answer {
                Ok((names, are_all)) => {
                    found.get_or_insert_default().extend(names);
                    is_final &= are_all;
                }
                Err(failure) if failure.cause == Cause::Denied => {
                    if is_new_root {
                        let note = format!(
                            "left out the search for identities that belong to no request: {failure}"
                        );
                        warn("PermissionMissing", note);
                    }
                }
                Err(failure) => {
                    tracing::warn!(%failure, "cannot search for identities that belong to no request");
                    return !failure.cause.is_passing();
                }
            }
        }
        self.roots.state.lock().unclaimed = found.as_ref().map(BTreeSet::len);
        let Some(names) = found else { return is_final };
        for some in Vec::from_iter(&names).chunks(10) {
            let note = format!(
                "these cloud identities carry this cluster's mark and belong to no request: {}; they still work, so \
                 delete them once nothing uses them",
                text::some_of(some, some.len())
            );
            warn("UnclaimedIdentity", note);
        }
        self.publish(cloud, &names).await;
        is_final
    }

    /// Notes the names on the root Secret for `kubectl keyturn audit`, since Events expire.
    /// After a failure, the next search tries again.
    async fn publish(&self, cloud: &Cloud, names: &BTreeSet<String>) {
        let (root, text) = (cloud.provider.root(), unclaimed::text(names));
        let cached = cloud.root.values().pop();
        if cached.is_none_or(|secret| secret.metadata.annotation(UNCLAIMED) == text.as_deref()) {
            return;
        }
        let secrets = Api::<Secret>::namespaced(self.shell.client.clone(), &root.namespace);
        let patch = Patch::Merge(json!({"metadata": {"annotations": {UNCLAIMED: text}}}));
        if let Err(error) = secrets.patch(&root.name, &apiserver::patch_params(), &patch).await {
            tracing::warn!(error = apiserver::describe(&error), "cannot write annotation {UNCLAIMED}");
        }
    }

    /// The names, and whether none is left out because a request may yet claim it.
    async fn find(
        &self,
        cloud: &Cloud,
        minter: &dyn Minter,
        root: &Root,
    ) -> Result<(BTreeSet<String>, bool)> {
        let mut cached = Claims::default();
        self.objects.requests.values().iter().for_each(|request| cached.add(cloud, minter, request));
        let mut names = minter.unclaimed(&root.data, &cached.names).await?;
        let mut live = Claims::default();
        // The cache may be behind, and lacks the requests of the namespaces that we do not serve.
        if !names.is_empty() {
            let requests = Api::<CredentialsRequest>::all(self.shell.client.clone());
            apiserver::for_each(requests, ListParams::default(), |it| live.add(cloud, minter, &it)).await?;
        }
        names.retain(|name| !live.names.contains(name));
        let before = names.len();
        names.retain(|name| !live.open.iter().any(|own| naming::differ_in_suffix(name, own)));
        let is_final = names.len() == before;
        Ok((names, is_final))
    }

    /// Each as `role/NAME`. A request has a role before its status says so, so the role's own mark decides.
    async fn find_roles(&self, roles: &dyn Roles, root: &Root) -> Result<BTreeSet<String>> {
        let recorded = self.recorded_roles(roles);
        let mut found = roles.unclaimed(&root.data, &recorded).await?;
        if !found.is_empty() {
            let requests = Api::<CredentialsRequest>::all(self.shell.client.clone());
            let mut live = BTreeSet::<String>::new();
            apiserver::for_each(requests, ListParams::default(), |it| live.extend([roles.mark(&it)])).await?;
            found.retain(|_, mark| !live.contains(mark.as_str()));
        }
        Ok(found.into_keys().map(|name| format!("role/{name}")).collect())
    }
}
