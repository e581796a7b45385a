//! `rotate`, `revoke`, `reenable`, `pause` and `resume`. Each writes one annotation, and the controller does the rest.

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;
use keyturn_common::api::Meta;
use keyturn_common::api::request::CredentialsRequest;
use keyturn_common::mode::Mode;
use keyturn_common::{Key, text};
use keyturn_rules::aws::root::is_role_root;
use keyturn_rules::holders::Renewal;
use keyturn_rules::inspect::row::FEDERATE;
use keyturn_rules::inspect::table::{columns, plain};
use keyturn_rules::note::{REENABLE, REVOKE, ROTATE};
use keyturn_rules::policy::{PAUSED, Policy};
use keyturn_rules::secret::Secret;
use keyturn_rules::stored::history;
use serde_json::json;

use crate::cli::{Revoke, Rotate, Targets};
use crate::cluster::{Cluster, cannot};
use crate::install::{Install, Root};
use crate::item::{Item, PASSTHROUGH, RETIRED, STAGED};
use crate::pods::{Finder, Found};
use crate::progress::Order;
use crate::{out, requests, wait};

/// An annotation, its new value, and what is said once it is written.
struct Edit(&'static str, Option<String>, &'static str);

impl Edit {
    /// For an annotation that acts once for each new value.
    fn order(annotation: &'static str, done: &'static str) -> Self {
        Self(annotation, Some(Timestamp::now().to_string()), done)
    }

    async fn on_requests(&self, cluster: &Cluster, items: &[Item]) -> Result<Vec<CredentialsRequest>> {
        let mut written = Vec::new();
        for at in items.iter().map(Item::key) {
            let answer = cluster.patch::<CredentialsRequest>(&at, self.metadata()).await?;
            written.push(answer.map_err(cannot(format!("annotate request {at}")))?);
            out::print(&format!("{at}: {}\n", self.2))?;
        }
        Ok(written)
    }

    async fn on_root(&self, cluster: &Cluster, install: &Install) -> Result<Secret> {
        let at = root(cluster, install).await?;
        let answer = cluster.patch::<Secret>(&at, self.metadata()).await?;
        let written = answer.map_err(cannot(format!("annotate the root Secret {at}")))?;
        out::print(&format!("{at}: {}\n", self.2))?;
        Ok(written)
    }

    async fn on(&self, cluster: &Cluster, install: &Install, targets: &Targets, needs: Needs) -> Result<()> {
        if targets.root {
            return self.on_root(cluster, install).await.map(drop);
        }
        let items = chosen(cluster, install, targets, needs).await?;
        self.on_requests(cluster, &items).await.map(drop)
    }

    fn metadata(&self) -> serde_json::Value {
        let (name, value) = (self.0, self.1.as_deref());
        json!({"annotations": {name: value}})
    }
}

/// What a request must have for an order to mean something.
#[derive(Clone, Copy)]
enum Needs {
    Nothing,
    Key,
    /// One that has left mode Mint has its old keys for a while.
    Identity,
}

impl Needs {
    fn lack(self, item: &Item) -> Option<String> {
        let is_met = match self {
            Self::Nothing => true,
            Self::Key => item.is_minted(),
            Self::Identity => item.is_minted() || item.row.identity.is_some(),
        };
        let why = match item.row.mode {
            Some(PASSTHROUGH) => "its Secret is a copy of the root, so rotate or replace the root".to_owned(),
            Some(FEDERATE) => {
                "it has a role, whose sessions expire by themselves; to end them sooner, revoke them in IAM"
                    .to_owned()
            }
            Some(mode) => format!("its mode is {mode}"),
            None => format!("its state is {}", item.row.state),
        };
        (!is_met).then(|| format!("request {} has no key of its own: {why}", item.key()))
    }
}

pub async fn rotate(cluster: &Cluster, options: &Rotate) -> Result<()> {
    let (install, edit) = (Install::read(cluster).await?, Edit::order(ROTATE, "rotation requested"));
    if options.targets.root && options.dry_run {
        let root = root(cluster, &install).await?;
        let mut copies =
            requests::items(cluster, &install, requests::listed(cluster, "", None).await?).await?;
        copies.retain(|item| item.row.mode == Some(PASSTHROUGH));
        return rehearse(cluster, &install, Some(root), &copies).await;
    } else if options.targets.root {
        let ordered = edit.on_root(cluster, &install).await?;
        return if options.wait {
            wait::for_root(cluster, &install.home, &ordered, options.timeout).await
        } else {
            Ok(())
        };
    }
    let items = chosen(cluster, &install, &options.targets, Needs::Key).await?;
    for item in items.iter().filter(|item| item.paused) {
        out::note(&format!(
            "note: request {} is paused, so its rotation waits until you resume it",
            item.key()
        ));
    }
    if options.dry_run {
        return rehearse(cluster, &install, None, &items).await;
    }
    let ordered = edit.on_requests(cluster, &items).await?;
    if options.wait {
        wait::for_requests(cluster, Order::Rotate, &ordered, options.timeout).await
    } else {
        Ok(())
    }
}

pub async fn revoke(cluster: &Cluster, options: &Revoke) -> Result<()> {
    let install = Install::read(cluster).await?;
    let item = match &options.name {
        Some(name) => {
            requests::items(cluster, &install, vec![requests::named(cluster, name).await?]).await?.pop()
        }
        None => with_key(cluster, &install, options.key_id.as_deref().unwrap_or_default().trim()).await?,
    };
    let Some(item) = item else {
        bail!(
            "no request has or had key {}. A request remembers its last ten keys. If it is the root's key, store \
             another root and delete this key in the cloud",
            text::quoted(options.key_id.as_deref().unwrap_or_default())
        );
    };
    if let Some(lack) = Needs::Identity.lack(&item) {
        bail!(lack);
    }
    ensure!(
        item.is_minted() || !options.wait,
        "request {} gets no new key, so there is nothing for --wait to follow; leave it out",
        item.key()
    );
    let cells = |found: &Found| {
        let effect = match found.consumer.renewal {
            Renewal::Restart => "it is restarted at once",
            Renewal::Reload => "it reads the mounted file again",
            _ => "nothing restarts it, so replace it yourself",
        };
        vec![found.consumer.pod.to_string(), found.workload.clone().unwrap_or_default(), effect.to_owned()]
    };
    // A fault in this list must not keep a leaked key alive.
    let consumers = Finder::new(cluster, &install).consumers(&item.request.target()).await;
    let pods = match consumers.inspect_err(|error| out::note(&format!("warning: {error:#}"))).ok().flatten() {
        None => "Every pod that uses the Secret is cut off until it has the new key.\n".to_owned(),
        Some(found) if found.is_empty() => format!("No pod uses Secret {}.\n", plain(&item.row.secret)),
        Some(found) => {
            let table = columns(&["POD", "WORKLOAD", "EFFECT"], found.iter().map(cells));
            format!("These pods are cut off until they have the new key:\n{table}")
        }
    };
    out::print(&format!("{pods}Anything outside the cluster that has one of the keys is cut off too.\n"))?;
    if !options.yes {
        out::confirm(&format!("Revoke all keys of {}?", item.key()))?;
    }
    let ordered = Edit::order(REVOKE, "revocation requested").on_requests(cluster, &[item]).await?;
    if options.wait {
        wait::for_requests(cluster, Order::Revoke, &ordered, options.timeout).await
    } else {
        out::note(until_revoked(install.mode_in_force()));
        Ok(())
    }
}

/// An order that nobody follows must not read as if the keys were gone.
fn until_revoked(mode: Option<Mode>) -> &'static str {
    match mode {
        Some(Mode::Manual) => {
            "warning: in mode Manual the revocation may wait, so delete the keys in the cloud yourself"
        }
        _ => {
            "note: the keys work until cred-controller has deleted them; kubectl keyturn status NAME shows when"
        }
    }
}

pub async fn reenable(cluster: &Cluster, targets: &Targets) -> Result<()> {
    let install = Install::read(cluster).await?;
    Edit::order(REENABLE, "reenable requested").on(cluster, &install, targets, Needs::Identity).await
}

pub async fn pause(cluster: &Cluster, targets: &Targets) -> Result<()> {
    let install = Install::read(cluster).await?;
    Edit(PAUSED, Some("true".to_owned()), "paused").on(cluster, &install, targets, Needs::Nothing).await
}

/// A `"false"` would also exempt the request from a later pause of the cluster, so it is written only against one.
pub async fn resume(cluster: &Cluster, targets: &Targets) -> Result<()> {
    let install = Install::read(cluster).await?;
    let is_inherited = Policy::read(&Meta::default(), &install.defaults).is_ok_and(|policy| policy.paused);
    let edit = Edit(PAUSED, is_inherited.then(|| "false".to_owned()), "resumed");
    edit.on(cluster, &install, targets, Needs::Nothing).await
}

async fn root(cluster: &Cluster, install: &Install) -> Result<Key> {
    match install.root(cluster).await? {
        Root::Found(secret) if is_role_root(&secret.data) => {
            bail!("the root is a role, so it has no key; Keyturn renews its sessions by itself")
        }
        Root::Found(secret) => Ok(secret.metadata.key()),
        Root::Hidden => bail!("you may not read the root Secret; ask the cluster's admin"),
        Root::Missing => bail!("there is no root Secret in kube-system"),
    }
}

/// All are found before any is changed. One that lacks what is needed is an error if it was named.
async fn chosen(cluster: &Cluster, install: &Install, targets: &Targets, needs: Needs) -> Result<Vec<Item>> {
    let mut found: Vec<CredentialsRequest> = Vec::new();
    for name in &targets.names {
        let request = requests::named(cluster, name).await?;
        if found.iter().all(|other| other.metadata.key() != request.metadata.key()) {
            found.push(request);
        }
    }
    if targets.names.is_empty() {
        found = requests::listed(cluster, cluster.scope(), targets.selector.as_deref()).await?;
        ensure!(!found.is_empty(), requests::none_found(cluster.scope()));
    }
    let mut items = Vec::new();
    for item in requests::items(cluster, install, found).await? {
        match needs.lack(&item) {
            None => items.push(item),
            Some(lack) if targets.names.is_empty() => out::note(&format!("note: skipped, since {lack}")),
            Some(lack) => bail!(lack),
        }
    }
    ensure!(!items.is_empty(), "none of these requests has a key of its own, so nothing was changed");
    Ok(items)
}

/// The request that has or had this key.
async fn with_key(cluster: &Cluster, install: &Install, id: &str) -> Result<Option<Item>> {
    let scope = if cluster.is_namespace_given { cluster.scope() } else { "" };
    let mut items = requests::items(cluster, install, requests::listed(cluster, scope, None).await?).await?;
    items.retain(|item| item.keys.iter().any(|key| key.id.as_deref() == Some(id)));
    // Anyone who can edit a Secret can make it claim another's key, so a history is believed first.
    let is_recorded = items.iter().any(|item| has_recorded(&item.request, id));
    items.retain(|item| !is_recorded || has_recorded(&item.request, id));
    let claimants = text::some_of(items.iter().map(Item::key), 5);
    ensure!(
        items.len() <= 1,
        "several requests name this key: {claimants}; revoke the right one by its name"
    );
    let Some(item) = items.pop() else { return Ok(None) };
    for key in item.keys.iter().filter(|key| key.id.as_deref() == Some(id)).take(1) {
        out::print(&format!("Key {} belongs to request {} ({}).\n", plain(id), item.key(), key.state))?;
        refuse_staged(key.state, &item.key())?;
        if key.state == RETIRED {
            out::print(
                "It is disabled or deleted already. A revocation deletes it, and the current key too.\n",
            )?;
        }
    }
    if !is_recorded {
        out::note(&format!(
            "warning: only Secret {} says so, and its users can edit it; make sure in the cloud that the key is gone \
             afterwards",
            item.row.secret
        ));
    }
    Ok(Some(item))
}

/// A revocation spares a key that the Secret has never held, and publishes it.
fn refuse_staged(state: &str, request: &Key) -> Result<()> {
    ensure!(
        state != STAGED,
        "this key is not in the Secret yet, and a revocation could publish it, so nothing was changed; delete it in \
         the cloud, or run kubectl keyturn revoke {request} --wait and then this command again"
    );
    Ok(())
}

fn has_recorded(request: &CredentialsRequest, id: &str) -> bool {
    history::read(request).iter().any(|key| key.id == id)
}

/// `--dry-run`. With the root, `items` are the requests that have a copy of it.
async fn rehearse(cluster: &Cluster, install: &Install, root: Option<Key>, items: &[Item]) -> Result<()> {
    let (mut finder, mut rows) = (Finder::new(cluster, install), Vec::new());
    let of_requests = items.iter().map(|item| (item.key().to_string(), item.request.target()));
    for (name, secret) in root.clone().map(|root| ("(root)".to_owned(), root)).into_iter().chain(of_requests)
    {
        let found = finder.consumers(&secret).await?;
        let without_pods = match &found {
            None => Some("its pods are hidden"),
            Some(found) if found.is_empty() => Some("no pod uses its Secret"),
            Some(_) => None,
        };
        rows.extend(without_pods.map(|why| vec![name.clone(), String::new(), String::new(), why.to_owned()]));
        for Found { consumer, workload } in found.into_iter().flatten() {
            let effect = match consumer.renewal {
                Renewal::Restart if root.as_ref() == Some(&secret) => {
                    "would restart if its workload is followed, and else hold the old key".to_owned()
                }
                Renewal::Restart => "would restart".to_owned(),
                renewal => format!("would hold the old key: {}", renewal.remedy()),
            };
            rows.push(vec![name.clone(), consumer.pod.to_string(), workload.unwrap_or_default(), effect]);
        }
    }
    out::print(
        &(columns(&["REQUEST", "POD", "WORKLOAD", "EFFECT"], rows) + "Dry run: nothing was changed.\n"),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_key_in_the_status_counts_as_recorded() {
        let request = json!({
            "metadata": {"namespace": "n", "name": "a"},
            "status": {
                "provisioned": true, "lastSyncGeneration": 0, "providerStatus": {"keyturnHistory": [{"id": "own"}]},
            },
        });
        let request: CredentialsRequest = serde_json::from_str(&request.to_string()).unwrap();
        assert_eq!(["own", "claimed"].map(|id| has_recorded(&request, id)), [true, false]);
    }

    #[test]
    fn a_key_that_a_revocation_could_publish_is_refused() {
        let passes = |state| refuse_staged(state, &Key::new("n", "a")).is_ok();
        assert_eq!([STAGED, "current", "old", RETIRED].map(passes), [false, true, true, true]);
    }

    #[test]
    fn a_revocation_that_is_not_followed_says_that_the_keys_still_work() {
        assert!(until_revoked(None).contains("the keys work until"));
        assert!(until_revoked(Some(Mode::Manual)).contains("in the cloud yourself"));
    }
}
