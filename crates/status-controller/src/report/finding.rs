//! The ClusterOperator's conditions, and what is found to say in them.

use keyturn_common::api::Condition;
use keyturn_common::api::operator::OperatorStatus;

pub const AVAILABLE: &str = "Available";
pub const DEGRADED: &str = "Degraded";
pub const PROGRESSING: &str = "Progressing";
pub const UPGRADEABLE: &str = "Upgradeable";
/// The reason of Degraded while an upgrade hides the real one.
pub const UPGRADE_IN_PROGRESS: &str = "UpgradeInProgress";

/// A reason and its message.
#[derive(Clone, Debug)]
pub struct Finding {
    pub reason: &'static str,
    pub message: String,
}

impl Finding {
    pub fn new(reason: &'static str, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }

    pub fn as_expected() -> Self {
        Self::new("AsExpected", "All is well")
    }

    /// The first one's reason, and every message.
    pub fn joined(findings: impl IntoIterator<Item = Option<Self>>) -> Option<Self> {
        let join =
            |all: Self, next: Self| Self::new(all.reason, format!("{}; {}", all.message, next.message));
        findings.into_iter().flatten().reduce(join)
    }
}

/// A condition's status, and why.
pub type Verdict = (bool, Finding);

pub fn condition<'a>(status: &'a OperatorStatus, kind: &str) -> Option<&'a Condition> {
    status.conditions.iter().find(|found| found.kind == kind)
}
