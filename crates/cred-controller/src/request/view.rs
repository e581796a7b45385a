//! One pass's view of a request: the objects as they were read, and what the plan makes of them.

use std::sync::Arc;

use keyturn_clouds::{Granted, Identity, Minter, Platform, Role, Roles};
use keyturn_common::api::request::CredentialsRequest;
use keyturn_common::names::ADOPT;
use keyturn_common::{Key, digest};
use keyturn_rules::failure::{Cause, Failure, Result};
use keyturn_rules::holders::Pods;
use keyturn_rules::ledger::Ledger;
use keyturn_rules::ruling::Ruling;
use keyturn_rules::secret::{Data, Secret};
use keyturn_rules::stored::state::State;
use serde_json::json;

use crate::consumers::Interest;
use crate::lifecycle::desired::Desired;
use crate::lifecycle::observed::{Observed, Target};
use crate::lifecycle::step::{Answer, RoleStep, Step};
use crate::root::{Root, Standing};
use crate::setup::Setup;
pub use crate::shape::own_data;

pub struct View {
    pub setup: Arc<Setup>,
    pub platform: Arc<dyn Platform>,
    /// The root, or why it cannot be used for this request.
    pub root: Standing,
    pub request: Arc<CredentialsRequest>,
    /// It has come from the API server during this pass, and not from the cache.
    pub request_is_live: bool,
    pub is_at_home: bool,
    /// The request had no note when the pass began.
    pub was_unnoted: bool,
    pub name: Name,
    /// The request's Secret, if there is one and it is ours.
    pub secret: Option<Arc<Secret>>,
    pub others: Vec<Arc<Secret>>,
    /// The Secret that holds the ledger.
    pub record: Option<Arc<Secret>>,
    /// The root or the token form, if one of them is desired.
    pub unminted: Data,
    pub granted: Option<Granted>,
    pub federation: Federation,
    pub made: Data,
    pub wrote_data: bool,
    pub interest: Option<Interest>,
    /// Something is wrong, though the request can be served.
    pub complaint: Option<Failure>,
    /// What is wrong with `providerSpec`, so that the identity's permissions stay as they are.
    pub spec_fault: Option<Failure>,
    pub ruling: Ruling,
    pub seen: Observed,
}

/// What a pass has found out about the role that a request wants.
#[derive(Default)]
pub struct Federation {
    /// The identity providers that it is to trust.
    pub providers: Vec<String>,
    /// Nobody has looked at the issuer yet.
    pub awaits_issuer: bool,
    pub granted: Option<Role>,
    /// The token form that names it, or nothing while it has no ARN.
    pub form: Data,
    /// Why it cannot be made, mended or used.
    pub fault: Option<Failure>,
    /// Which consumers could not use it, and the watches that tell when they change.
    pub unfit: Option<String>,
    pub interest: Option<Interest>,
}

/// The name of the request's identity.
pub enum Name {
    /// From the status.
    Recorded(String),
    /// From the ledger, or from the cloud's answer about the Secret's key.
    Recovered(String),
    /// The one that a new identity gets.
    Derived(Result<String>),
}

/// What a step did.
pub enum Effect {
    Answer(Answer),
    Granted(Granted),
    /// With its token form.
    Role(Role, Data),
    Unfit(String, Interest),
    Hindered(Failure),
    Made(String, Data),
    Pods(Pods, Interest),
    Request(CredentialsRequest),
    Record(Ledger, Option<Secret>),
    /// `None` if the Secret needed no write.
    Secret(Option<Secret>),
}

impl View {
    pub fn key(&self) -> Key {
        self.request.metadata.key()
    }

    pub fn root(&self) -> Result<&Root> {
        self.root.as_deref().map_err(Failure::clone)
    }

    pub fn minter(&self) -> Result<&dyn Minter> {
        self.platform.minter().ok_or_else(|| Cause::Blocked.because("this platform has no cloud identities"))
    }

    pub fn roles(&self) -> Result<&dyn Roles> {
        self.platform.roles().ok_or_else(|| Cause::Blocked.because("this platform has no roles"))
    }

    pub fn role_name(&self) -> &str {
        self.seen.role.name.as_deref().unwrap_or_default()
    }

    /// The name of what is left in the cloud, for a message: the identity, or else the role.
    pub fn left_in_cloud(&self) -> &str {
        if self.seen.role.exists && !self.seen.has_identity { self.role_name() } else { self.named() }
    }

    /// If the Secret is to hold the form now, it is compared with it anew.
    pub fn set_role_form(&mut self, form: Data) {
        if self.seen.desired == Desired::Federated {
            self.unminted = form.clone();
            self.seen.secret = self.secret.as_deref().map(|secret| self.describe(secret));
        }
        self.federation.form = form;
    }

    pub fn identity(&self) -> Result<Identity<'_>> {
        let (request, secret) = (&*self.request, self.secret.as_deref());
        let (name, is_derived) = match &self.name {
            Name::Recorded(name) => (name, false),
            Name::Recovered(name) => (name, self.minter()?.derive_name(request).as_ref() == Ok(name)),
            Name::Derived(name) => (name.as_ref().map_err(Failure::clone)?, true),
        };
        Ok(Identity {
            name,
            request,
            target: secret,
            is_of_format_1: self.was_unnoted,
            likely_new: secret.is_none() && request.status.is_none(),
            inherits: self.is_at_home || !is_derived,
            adopts: request.metadata.switch(ADOPT) == Some(true),
            is_at_home: self.is_at_home,
            boundary: self.ruling.boundary.as_deref(),
        })
    }

    /// The identity's name, for a message.
    pub fn named(&self) -> &str {
        self.identity().map_or("", |identity| identity.name)
    }

    /// The keys of the Secret that are ours.
    pub fn held(&self) -> Data {
        self.secret.as_ref().map(|secret| own_data(&*self.platform, secret)).unwrap_or_default()
    }

    pub fn staged(&self) -> Data {
        self.record.as_ref().map(|record| record.data.clone()).unwrap_or_default()
    }

    /// The key in its proper form.
    pub fn render(&self, key: &Data) -> Data {
        let root = self.root.as_ref().ok().map(|root| &root.data);
        self.platform.minter().map_or_else(|| key.clone(), |minter| minter.render(key, root))
    }

    pub fn describe(&self, secret: &Secret) -> Target {
        let held = own_data(&*self.platform, secret);
        let key = self.platform.minter().and_then(|minter| minter.key_id(&held));
        let rendered = key.as_ref().filter(|_| self.unminted.is_empty()).map(|_| self.render(&held));
        let is_intact = |state: &State| {
            rendered.iter().any(|it| it.digest() == state.digest) || held.digest() == state.digest
        };
        let state = State::of(secret).filter(|state| Some(&state.key) == key.as_ref() && is_intact(state));
        let is_unminted = !held.is_empty() && held == self.unminted;
        let is_token = self.platform.tokens().is_some_and(|tokens| tokens.is_token_form(&held));
        Target {
            has_credential: is_unminted
                || key.is_some()
                || is_token
                || self.platform.passthrough(&held).is_ok(),
            is_staged: self.record.is_some() && rendered == Some(self.render(&self.staged())),
            is_immutable: secret.immutable,
            is_described: state.is_some(),
            claimed_birth: state.map(|state| state.created),
            is_unminted,
            is_token,
            key,
        }
    }

    /// All that a finding about the cloud depends on.
    pub fn inputs(&self) -> String {
        let metadata = &self.request.metadata;
        let secret = self.secret.as_ref().map_or("", |secret| secret.metadata.resource_version());
        let numbers =
            format!("{} {} {}", self.setup.epoch, metadata.generation(), json!(metadata.annotations));
        let ruling = format!("{} {:?}", self.ruling.denial.is_some(), self.ruling.boundary);
        let trust = format!("{} {:?}", self.federation.fault.is_some(), self.federation.providers);
        digest::of([
            metadata.uid(),
            &numbers,
            &ruling,
            &trust,
            secret,
            self.root.as_ref().map_or("", |root| &root.digest),
        ])
    }

    pub fn absorb(&mut self, step: &Step, effect: Effect) {
        let answer = match effect {
            Effect::Answer(answer) => answer,
            Effect::Granted(granted) => {
                let answer = Answer::Granted { keys: Some(granted.keys.clone()), is_new: granted.created };
                (self.granted, self.request_is_live) =
                    (Some(granted), self.request_is_live || self.seen.has_root);
                answer
            }
            Effect::Role(role, form) => {
                let answer = Answer::Role { is_changed: role.is_changed, created: role.created };
                (self.federation.granted, self.request_is_live) = (Some(role), true);
                self.set_role_form(form);
                answer
            }
            Effect::Unfit(message, interest) => {
                (self.federation.unfit, self.federation.interest) = (Some(message), Some(interest));
                Answer::Is(false)
            }
            Effect::Hindered(failure) => {
                let answer = Answer::Hindered { is_unanswered: failure.cause == Cause::Passing };
                self.federation.fault = Some(failure);
                answer
            }
            Effect::Made(id, key) => {
                self.made = key;
                Answer::Made(id)
            }
            Effect::Pods(pods, interest) => {
                self.interest = Some(interest);
                Answer::Pods(pods)
            }
            Effect::Request(request) => {
                (self.request, self.request_is_live) = (Arc::new(request), true);
                Answer::Done
            }
            Effect::Record(ledger, record) => {
                self.record = record.map(Arc::new);
                return self.seen.learn(&Step::Save(ledger), Answer::Done);
            }
            Effect::Secret(written) => {
                if let Some(secret) = written {
                    self.wrote_data |= self.secret.as_ref().is_none_or(|old| old.data != secret.data);
                    (self.seen.secret, self.secret) = (Some(self.describe(&secret)), Some(Arc::new(secret)));
                }
                Answer::Done
            }
        };
        self.request_is_live |= *step == Step::Confirm && matches!(answer, Answer::Done);
        self.seen.learn(step, answer);
        if *step == Step::Role(RoleStep::TakeOver) {
            self.granted = None;
            self.set_role_form(self.federation.form.clone());
        }
    }
}
