//! What the plan knows about a request's role.

use jiff::Timestamp;

use super::memory::Memory;
use super::step::{Answer, RoleStep};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Role {
    /// The request asks for one, though it may be served with a key or a copy meanwhile.
    pub is_wanted: bool,
    /// The request names its own role as the identity to assume, so that role stays as it is.
    pub is_in_use: bool,
    /// From the note, else from the status, else derived.
    pub name: Option<String>,
    /// There is one, or there may be.
    pub exists: bool,
    /// The status names it, so the Secret can be written without asking the cloud.
    pub is_recorded: bool,
    /// It cannot be made or mended in this pass.
    pub is_hindered: bool,
    /// The cloud can verify the cluster's tokens.
    pub has_issuer: bool,
    /// A token must be exchanged before the role replaces anything.
    pub needs_trial: bool,

    // What the steps of this pass have answered.
    pub consumers_fit: Option<bool>,
    pub found: Option<bool>,
    /// The role is in order, with these namespaces of former Secrets.
    pub granted: Option<Vec<String>>,
    pub is_tried: bool,
}

impl Role {
    /// `was_ready` if there are signs that an earlier leader has waited for this role already.
    pub fn learn(
        &mut self,
        step: &RoleStep,
        answer: Answer,
        memory: &mut Memory,
        now: Timestamp,
        was_ready: bool,
    ) {
        self.is_hindered |= matches!(answer, Answer::Hindered { .. });
        match (step, answer) {
            (RoleStep::CheckConsumers, Answer::Is(fit)) => self.consumers_fit = Some(fit),
            (RoleStep::Find, Answer::Is(found)) => {
                memory.role_unanswered.take_if(|_| found);
                self.found = Some(found);
            }
            (RoleStep::Grant(formers), Answer::Role { is_changed, created }) => {
                let at_first_sight = created.filter(|_| was_ready).unwrap_or(now);
                let since = if is_changed { now } else { memory.role_since.unwrap_or(at_first_sight) };
                (memory.role_since, memory.role_unanswered) = (Some(since), None);
                (self.exists, self.granted) = (true, Some(formers.clone()));
            }
            (RoleStep::Grant(_), Answer::Elsewhere(name)) => self.name = Some(name),
            (RoleStep::Grant(_), Answer::Unanswered | Answer::Hindered { is_unanswered: true }) => {
                (memory.role_since, memory.role_unanswered) = (Some(now), Some(now));
            }
            // Some of its writes may have gone through.
            (RoleStep::Grant(_), Answer::Hindered { .. }) => memory.role_since = Some(now),
            (RoleStep::Try, Answer::Done) => self.is_tried = true,
            _ => {}
        }
    }
}
