//! Gathers what decides a request's mode, and the credential for a mode that mints none.

use keyturn_clouds::Verdict;
use keyturn_common::api::request::CredentialsRequest;
use keyturn_common::mode::Mode;
use keyturn_common::platform::Provider;
use keyturn_rules::aws::ROLE_ARN_FIELD;
use keyturn_rules::failure::{Cause, Failure, Result};
use keyturn_rules::secret::Data;
use keyturn_rules::spec::status_field;

use super::context::Context;
use crate::lifecycle::desired::{Desired, History, desired, until_federated};
use crate::root::Standing;
use crate::setup::Cloud;

/// The field of `providerStatus` that names the Secret which got the root in mode `""`.
pub const COPIED_TO: &str = "copiedTo";

pub struct Choice {
    pub desired: Desired,
    /// The root or the token form.
    pub unminted: Data,
    pub complaint: Option<Failure>,
}

impl From<Desired> for Choice {
    fn from(desired: Desired) -> Self {
        Self { desired, unminted: Data::default(), complaint: None }
    }
}

pub struct Chooser<'a> {
    pub cx: &'a Context,
    pub cloud: &'a Cloud,
    pub root: &'a Standing,
    pub request: &'a CredentialsRequest,
    /// Our keys of the request's Secret.
    pub held: &'a Data,
    /// Why the request may not have a copy of the root.
    pub copy_denial: Option<&'a Failure>,
}

impl Chooser<'_> {
    /// Of `history`, the caller knows the part about minting.
    pub async fn choose(&self, mode: Mode, history: History) -> Result<Choice> {
        let (provider, platform) = (self.cloud.provider, &*self.cloud.platform);
        let (setting, unminted) =
            match self.cx.shell.beside || self.cx.shell.cloud_credential.values().is_empty() {
                true => ("--credentials-mode", "Passthrough"),
                false => ("credentialsMode on CloudCredential cluster", "Passthrough or Manual"),
            };
        let mode = match (mode, provider, platform.minter()) {
            // The Go operator copies the root there whatever the mode.
            (Mode::Mint, Provider::Ovirt | Provider::KubeVirt, _) | (Mode::Probe, _, None) => {
                Mode::Passthrough
            }
            (Mode::Mint, _, None) => {
                let remedy = format!("set {setting} to {unminted}");
                let problem = format!("mode Mint is not supported on {}; {remedy}", provider.name());
                return Err(Cause::Blocked.because(problem));
            }
            (Mode::Federate, ..) if platform.roles().is_none() => {
                return Err(Cause::Blocked.because(format!(
                    "mode Federate is not supported on {}, since Keyturn makes roles on AWS only; remove \
                     --credentials-mode, or give it another value",
                    provider.name()
                )));
            }
            _ => mode,
        };
        let (copied_to, home) = (status_field(self.request, COPIED_TO), self.cx.shell.homes());
        // Earlier releases did not record a copy. With no token mode, a request can have been given nothing else.
        let had_copy =
            copied_to.is_some() || self.cloud.platform.tokens().is_none() && self.request.is_provisioned();
        let history = History {
            needs_consent: !home.contains(self.request.metadata.namespace()) && !had_copy,
            was_copied: copied_to == Some(self.request.target().to_string()),
            has_root_already: mode == Mode::Probe && self.request.was_served() && self.holds_a_root(),
            ..history
        };
        let verdict = match self.root {
            Ok(root) => Some(root.verdict.clone()),
            Err(_) => self.cx.roots.fallback().and_then(|fallback| fallback.verdict.clone()),
        };
        match desired(mode, verdict.as_ref(), history) {
            // No copy can come, so the key that stays must go on being rotated, and be open to `revoke`.
            Some(Desired::RootCopy) if history.has_identity && self.root_is_a_role() => {
                Ok(Choice { complaint: Some(never_copied(self.cloud)), ..Desired::Minted.into() })
            }
            Some(Desired::RootCopy) => self.copy(mode == Mode::Probe).await,
            Some(desired) => Ok(desired.into()),
            None if self.root.is_ok() && verdict == Some(Verdict::Passthrough) => {
                Err(Cause::Insufficient.because(format!(
                    "Keyturn does not mint with root Secret {} in mode \"\", and gives a copy of the root to a new \
                     request outside namespace {home} only if told to; set {setting} to Mint or to Passthrough",
                    provider.root()
                )))
            }
            None => Err(lack(self.cloud, self.root)),
        }
    }

    /// For a request that wants a role. `mode` is the cluster's.
    pub async fn meanwhile(&self, mode: Mode, history: History) -> Choice {
        let (request, platform) = (self.request, &*self.cloud.platform);
        let is_token = platform.tokens().is_some_and(|tokens| tokens.is_token_form(self.held));
        let has_key = platform.minter().is_some_and(|minter| minter.key_id(self.held).is_some());
        let is_shown_as_copy = request.status.as_ref().is_some_and(|status| {
            status.mode.as_deref() == Some("passthrough")
                && status.last_sync_generation == request.metadata.generation()
        });
        let is_noted_as_copy = status_field(request, COPIED_TO) == Some(request.target().to_string());
        let held_role = platform.roles().and_then(|roles| roles.arn_in(self.held)).filter(|_| !has_key);
        let history = History {
            has_role_already: held_role.is_some() && held_role == status_field(request, ROLE_ARN_FIELD),
            may_have_minted: history.may_have_minted && has_key && !self.holds_a_root(),
            was_copied: !is_token && (is_shown_as_copy || is_noted_as_copy),
            has_root_already: request.is_provisioned() && self.holds_a_root(),
            needs_consent: !self.cx.shell.homes().contains(request.metadata.namespace()),
            ..history
        };
        let mode = if platform.minter().is_some() { mode } else { Mode::Passthrough };
        match until_federated(mode, history) {
            // A Secret that can have no copy stays as it is until it has the role.
            Desired::RootCopy => {
                self.copy(mode == Mode::Probe).await.unwrap_or_else(|_| Desired::Federated.into())
            }
            desired => desired.into(),
        }
    }

    /// The one that is stored, or the one that was published before it.
    pub fn holds_a_root(&self) -> bool {
        self.holds_stored_root() || self.cx.roots.fallback().is_some_and(|it| it.knows(self.held))
    }

    fn root_is_a_role(&self) -> bool {
        self.root.as_ref().is_ok_and(|root| root.passthrough.is_none())
    }

    fn holds_stored_root(&self) -> bool {
        let stored = self.cloud.root.values().pop();
        stored.and_then(|root| self.cloud.platform.passthrough(&root.data).ok()).as_ref() == Some(self.held)
    }

    /// While the root cannot be used, a Secret changes only if it holds nothing, or a root that the cloud refuses.
    async fn copy(&self, is_probed: bool) -> Result<Choice> {
        if let Some(denial) = self.copy_denial {
            return Err(denial.clone());
        }
        let was_served = self.request.was_served();
        let copy = |data: &Data, complaint| {
            Ok(Choice { desired: Desired::RootCopy, unminted: data.clone(), complaint })
        };
        let root = match self.root {
            Ok(root) => root,
            // The cloud is having trouble, and there is nothing to change in any case.
            Err(failure) if failure.cause.is_passing() && was_served && self.holds_stored_root() => {
                return copy(self.held, None);
            }
            Err(failure) => {
                return match self.cx.roots.fallback().filter(|it| self.held.is_empty() || it.knows(self.held))
                {
                    Some(fallback) => copy(&fallback.copy, Some(failure.clone())),
                    None => Err(failure.clone()),
                };
            }
        };
        let passthrough = root.passthrough.as_ref().ok_or_else(|| never_copied(self.cloud))?;
        if !was_served || self.held != passthrough {
            if matches!(root.verdict, Verdict::Insufficient(_)) {
                return Err(lack(self.cloud, self.root));
            }
            // A faulty spec does not say what the root must be allowed, and must not keep a new root from the Secret.
            if root.verify && keyturn_rules::provider::check_spec(self.cloud.provider, self.request).is_ok() {
                self.cloud.platform.check_passthrough(&root.data, self.request, is_probed).await?;
            }
        }
        copy(passthrough, None)
    }
}

fn never_copied(cloud: &Cloud) -> Failure {
    Cause::Blocked.because(format!(
        "root Secret {} names a role, which is never copied, so this request keeps what it has; set the mode \
         to Mint or Federate, or annotate the request with keyturn.dev/mode",
        cloud.provider.root()
    ))
}

/// Why the root cannot mint.
pub fn lack(cloud: &Cloud, root: &Standing) -> Failure {
    let name = cloud.provider.root();
    match root.as_ref().map(|root| &root.verdict) {
        Ok(Verdict::Insufficient(lack)) => Cause::Insufficient.because(format!("root Secret {name}: {lack}")),
        Ok(_) => Cause::Insufficient.because(format!("root Secret {name} may no longer mint")),
        Err(failure) => failure.clone(),
    }
}
