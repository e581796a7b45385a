//! One pass's view of the root: the two Secrets as they were read, and what the plan makes of them.

use std::sync::Arc;

use jiff::Timestamp;
use keyturn_clouds::{KeyRules, Minter, OwnKeys, Platform};
use keyturn_common::Key;
use keyturn_common::api::Meta;
use keyturn_rules::failure::{Cause, Failure, Result};
use keyturn_rules::note::{Note, Orders};
use keyturn_rules::policy::{MAX_AGE, Policy};
use keyturn_rules::secret::{Data, Secret};
use keyturn_rules::stored::root::{self as stored, Form};

use crate::lifecycle::desired::Desired;
use crate::lifecycle::memory::Memory;
use crate::lifecycle::observed::{Observed, Target};
use crate::lifecycle::own::Own;
use crate::request::Context;
use crate::root::Standing;
use crate::setup::{Cloud, Setup};

pub struct View<'a> {
    pub platform: &'a dyn Platform,
    pub keys: &'a dyn OwnKeys,
    pub minter: &'a dyn Minter,
    pub root: Arc<Secret>,
    /// The Secret that holds the ledger and the staged key.
    pub record: Option<Arc<Secret>>,
    /// The identity that the ledger speaks of.
    pub recorded_owner: String,
    /// The root's identity, once the cloud has named it.
    pub owner: Option<String>,
    pub made: Data,
    /// Why the root cannot be used now.
    pub lack: Option<Failure>,
    pub bad_setting: Option<Failure>,
    pub seen: Observed,
}

pub fn record_key(cx: &Context) -> Key {
    Key::new(&cx.shell.namespace, stored::NAME)
}

pub fn form_of(record: Option<&Secret>) -> Result<Form> {
    let form = record.map(stored::read).transpose().map_err(|why| {
        Cause::Blocked.because(format!("its ledger in Secret {} {why}; nothing is changed", stored::NAME))
    })?;
    Ok(form.unwrap_or_default())
}

/// A leaked root is for a person to replace, so `revoke` is no order here.
fn orders(root: &Meta) -> Orders {
    Orders { revoke: None, ..Orders::of(root) }
}

/// Whether anything is asked of the root, or is left to do. If not, the cloud is never called.
pub fn has_work(root: &Meta, form: &Form) -> bool {
    !form.ledger.is_empty()
        || root.annotation(MAX_AGE).is_some()
        || orders(root).without(&form.answered) != Orders::default()
}

/// The root takes all settings but `max-age` from those for requests. Others may have its key, so it rotates only if
/// its own Secret says so.
fn policy(root: &Meta, setup: &Setup) -> Result<Policy> {
    let mut defaults = setup.settings.defaults.clone();
    defaults.annotations.remove(MAX_AGE);
    defaults.flags.remove(MAX_AGE);
    Policy::read(root, &defaults).map_err(|failure| {
        failure.cause.because(failure.message.replace("on the request", "on the root Secret"))
    })
}

impl<'a> View<'a> {
    /// `standing` is that of this very value of the root.
    pub fn new(
        cx: &Context,
        setup: &Setup,
        cloud: &'a Cloud,
        standing: &Standing,
        (root, record): (Arc<Secret>, Option<Arc<Secret>>),
        memory: Memory,
    ) -> Result<Self> {
        let platform = &*cloud.platform;
        let Some((keys, minter)) = platform.own_keys().zip(platform.minter()) else {
            let name = cloud.provider.name();
            return Err(
                Cause::Blocked.because(format!("Keyturn makes no keys on {name}; replace it yourself"))
            );
        };
        if setup.is_manual() {
            return Err(Cause::Blocked.because("nothing in the cloud is changed in mode Manual"));
        } else if standing.as_ref().is_ok_and(|root| !root.verify) {
            return Err(
                Cause::Blocked.because("a new key must be verified, so remove keyturn.dev/verify=false")
            );
        }
        keys.id_in(&root.data)?;
        let Form { owner, answered, ledger, .. } = form_of(record.as_deref())?;
        let lack =
            standing.as_ref().map_or_else(|failure| Some(failure.clone()), |root| root.unchecked.clone());
        let (policy, rules) = (policy(&root.metadata, setup), minter.key_rules());
        let seen = Observed {
            now: Timestamp::now(),
            desired: Desired::Minted,
            target: root.metadata.key(),
            policy: policy.clone().ok(),
            kubelet_lag: cx.shell.kubelet_lag,
            orders: orders(&root.metadata),
            is_deleted: false,
            is_edited: false,
            note: Note { answered, ..Default::default() },
            is_noted: true,
            has_root: lack.is_none(),
            rules: KeyRules { propagation: cx.options.key_propagation.unwrap_or(rules.propagation), ..rules },
            has_identity: true,
            has_application: false,
            role: Default::default(),
            secret: None,
            is_hand_made: false,
            others: Vec::new(),
            own: Some(Own { inherited: ledger.attempt.clone(), ..Default::default() }),
            ledger,
            learned: Default::default(),
            memory,
        };
        let mut view = Self {
            recorded_owner: owner,
            owner: None,
            made: Data::default(),
            bad_setting: policy.err(),
            platform,
            keys,
            minter,
            root,
            record,
            lack,
            seen,
        };
        view.describe();
        Ok(view)
    }

    /// Tells the plan what the root Secret holds. The cloud has accepted that, so a key's id says all.
    pub fn describe(&mut self) {
        let key = self.keys.id_in(&self.root.data).ok();
        self.seen.secret = Some(Target {
            is_staged: key.is_some() && key.as_deref() == self.seen.ledger.staged_key(),
            has_credential: true,
            is_described: true,
            is_immutable: self.root.immutable,
            key,
            ..Default::default()
        });
    }

    pub fn held(&self) -> &str {
        self.seen.secret.as_ref().and_then(|secret| secret.key.as_deref()).unwrap_or_default()
    }

    pub fn owner(&self) -> &str {
        self.owner.as_deref().unwrap_or(&self.recorded_owner)
    }

    pub fn staged(&self) -> Data {
        self.record.as_ref().map(|record| record.data.clone()).unwrap_or_default()
    }

    /// What the root Secret is to hold once the staged key is published.
    pub fn next_root(&self) -> Result<Data> {
        self.keys.with_key_of(&self.root.data, &self.staged())
    }
}
