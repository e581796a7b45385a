//! Finds a request's role, or makes it, and mends what differs.

use keyturn_rules::aws::spec::Spec;
use keyturn_rules::aws::{ROLE_ARN_FIELD, role_in};
use keyturn_rules::failure::{Cause, Result, Tolerate};
use keyturn_rules::secret::Data;
use keyturn_rules::spec::status_field;
use serde_json::{Value, json};

use super::calls::RoleCalls;
use super::marks::{self, Found, Standing};
use super::names::{self, Names};
use super::trust;
use crate::aws::context::Aws;
use crate::aws::{document, entity, tags};
use crate::traits::{Converged, Identity, Role, Trust};

/// In `providerStatus`: the role's name.
pub const NAME_FIELD: &str = "role";
/// In `providerStatus`: what [`tags::keys_for_status`] gave. A request can have a user too, with tags of another time.
const TAGS_FIELD: &str = "roleTags";
/// In `providerStatus`: the permissions boundary that the role had when it was last in order.
const BOUNDARY_FIELD: &str = "roleBoundary";

/// One attempt to put the role of one name in order. It may find that the request's role has another name.
pub struct Convergence<'a> {
    aws: &'a Aws,
    root: &'a Data,
    identity: Identity<'a>,
    trust: Trust<'a>,
    names: Names,
    calls: RoleCalls<'a>,
    policy: Option<String>,
}

impl<'a> Convergence<'a> {
    pub fn new(
        aws: &'a Aws,
        root: &'a Data,
        identity: Identity<'a>,
        trust: Trust<'a>,
        names: Names,
    ) -> Result<Self> {
        Ok(Self {
            calls: RoleCalls { iam: aws.iam(root)?, name: identity.name },
            policy: Spec::of(identity.request)?.role_policy(),
            aws,
            root,
            identity,
            trust,
            names,
        })
    }

    pub async fn run(&self) -> Result<Converged> {
        let (name, leads) = (self.identity.name, self.leads());
        let may_create = self.names.is_derived(name);
        let skips_look =
            (may_create && self.identity.likely_new && leads.is_empty()) || !names::is_valid(name);
        let mut found = if skips_look { None } else { self.calls.get().await? };
        if found.as_ref().is_none_or(|role| self.standing(role).refusal(name, self.identity.adopts).is_some())
            && let Some(other) = self.follow(leads).await?
        {
            return Ok(Converged::Elsewhere(other));
        }
        if found.is_none() && may_create {
            if let Some(role) = self.create().await? {
                return Ok(self.in_order(role, true));
            }
            found = Some(self.calls.get().await?.ok_or_else(|| self.calls.unseen())?);
        }
        let Some(mut role) = found else { return Ok(Converged::Elsewhere(self.names.first().to_owned())) };
        let standing = self.standing(&role);
        if let Some(next) = standing.next_name(name, &self.names) {
            return Ok(Converged::Elsewhere(next.to_owned()));
        }
        if let Some(refusal) = standing.refusal(name, self.identity.adopts) {
            return Err(refusal);
        }
        // IAM finds a role by its name in any case of letters, and its policy is named after it.
        if let Some(spelling) = names::in_arn(&role.arn).filter(|spelling| *spelling != name) {
            return Ok(Converged::Elsewhere(spelling.to_owned()));
        }
        let is_changed = self.mend(&mut role).await?;
        Ok(self.in_order(role, is_changed))
    }

    fn standing(&self, role: &Found) -> Standing {
        Standing::of(role, &self.aws.cluster, self.identity.request, self.trust.providers)
    }

    /// Other names under which the request may have a role already, or one to adopt.
    fn leads(&self) -> Vec<String> {
        let arn = self.identity.target.and_then(|secret| role_in(&secret.data));
        let of_ccoctl = self.identity.adopts.then(|| self.names.of_ccoctl());
        let recorded = status_field(self.identity.request, NAME_FIELD);
        let all =
            [recorded.as_deref(), arn.as_deref().and_then(names::in_arn), of_ccoctl].into_iter().flatten();
        let mut leads: Vec<String> = all
            .filter(|lead| *lead != self.identity.name && names::is_valid(lead))
            .map(str::to_owned)
            .collect();
        leads.dedup();
        leads
    }

    /// Whoever uses the Secret can edit it, so a lead says only where to look. The role itself says whose it is.
    async fn follow(&self, leads: Vec<String>) -> Result<Option<String>> {
        for lead in leads {
            let calls = RoleCalls { iam: self.calls.iam.clone(), name: &lead };
            let role = match calls.get().await {
                Err(denial) if denial.cause == Cause::Denied && self.identity.adopts => {
                    return Err(denial.during(format!(
                        "cannot adopt IAM role {lead}; let the root keep that role too, or remove the annotation \
                         keyturn.dev/adopt from the request to get a new one"
                    )));
                }
                // A root's permissions may cover only some roles, and the others are not ours.
                answer => answer.unless(Cause::Denied)?.flatten(),
            };
            if role.is_some_and(|role| self.standing(&role).refusal(&lead, self.identity.adopts).is_none()) {
                return Ok(Some(lead.clone()));
            }
        }
        Ok(None)
    }

    /// `None` if the name is taken.
    async fn create(&self) -> Result<Option<Found>> {
        let request = self.identity.request;
        let trust = trust::document(request, self.trust, &Value::Null)?.to_string();
        let (description, tags) = (marks::description(request), marks::wanted(&self.aws.cluster, request));
        let create = |boundary| self.calls.create(&description, &trust, &tags, boundary);
        let role = self.aws.create_bounded(self.root, self.identity.boundary, create).await?;
        if role.is_some()
            && let Some(policy) = &self.policy
        {
            self.calls.put_policy(policy).await?;
        }
        Ok(role)
    }

    /// Returns whether that changed who may assume the role, or what it may do. Others' policies stay.
    async fn mend(&self, role: &mut Found) -> Result<bool> {
        let trust = trust::document(self.identity.request, self.trust, &role.trust)?;
        // First, so that no crash leaves a role changed that is not marked as ours.
        self.retag(role).await?;
        // Before the rest, which the CredentialsPolicy may admit only within it. One that none asks for any more stays.
        let boundary = self.missing_boundary(role).await?;
        if let Some(arn) = &boundary {
            self.calls.set_boundary(arn).await.map_err(|failure| match self.identity.boundary {
                Some(_) => entity::boundary_refused(failure, arn),
                None => failure.during(format!("cannot give the role its permissions boundary {arn} back")),
            })?;
            role.boundary = Some(arn.clone());
        }
        // Before the policy, so that a ServiceAccount that was taken off the list never gets the new rights.
        let has_trust = document::is_same(&trust, &role.trust);
        if !has_trust {
            self.calls.set_trust(&trust.to_string()).await?;
        }
        let has_policy = self.calls.has_policy(self.policy.as_deref()).await?;
        match &self.policy {
            _ if has_policy => {}
            Some(policy) => self.calls.put_policy(policy).await?,
            None => self.calls.delete_policy(self.identity.name).await?,
        }
        Ok(boundary.is_some() || !has_trust || !has_policy)
    }

    /// The CredentialsPolicy's, or else the root's if the role has lost it. A boundary that the root got later is
    /// for new roles only, since it could refuse calls that running pods make.
    async fn missing_boundary(&self, role: &Found) -> Result<Option<String>> {
        let is_missing = |arn: &String| role.boundary.as_ref() != Some(arn);
        if let Some(demanded) = self.identity.boundary {
            return Ok(Some(demanded.to_owned()).filter(is_missing));
        }
        let Some(lost) = status_field(self.identity.request, BOUNDARY_FIELD).filter(is_missing) else {
            return Ok(None);
        };
        // The admin may just have given the root and the role another one.
        self.aws.callers.forget(&self.root.digest());
        let caller = self.aws.caller(self.root).await.unless(Cause::Denied)?;
        Ok(caller.and_then(|caller| caller.boundary.clone()).filter(|of_root| *of_root == lost))
    }

    async fn retag(&self, role: &Found) -> Result<()> {
        let wanted = marks::wanted(&self.aws.cluster, self.identity.request);
        let dropped = tags::dropped(status_field(self.identity.request, TAGS_FIELD), &wanted, &role.tags);
        if !dropped.is_empty() {
            self.calls.untag(dropped).await?;
        }
        let missing = tags::missing(wanted, &role.tags);
        if missing.is_empty() { Ok(()) } else { self.calls.tag(&missing).await }
    }

    fn in_order(&self, role: Found, is_changed: bool) -> Converged {
        let mut status = json!({NAME_FIELD: self.identity.name, ROLE_ARN_FIELD: role.arn});
        if let Some(keys) = tags::keys_for_status(&self.aws.cluster) {
            status[TAGS_FIELD] = json!(keys);
        }
        if let Some(arn) = &role.boundary {
            status[BOUNDARY_FIELD] = json!(arn);
        }
        Converged::InOrder(Role { arn: role.arn, created: role.created, is_changed, status })
    }
}
