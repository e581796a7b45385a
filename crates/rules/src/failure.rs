//! Why something could not be done, and what follows from that.

use std::time::Duration;

use keyturn_common::{apiserver, text};

pub type Result<T, E = Failure> = std::result::Result<T, E>;

/// The message goes into conditions, so it is stable from one attempt to the next and holds no secret.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub cause: Cause,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The request is wrong, by our judgement or the cloud's. Only an edit helps.
    Invalid,
    /// The request names something that the cloud lacks. An edit helps, and so may a change in the cloud.
    Unmet,
    /// Something other than the request is in the way, such as a setting of the cluster. Trying again is no use.
    Blocked,
    /// The Secret or the cloud identity is someone else's.
    Taken,
    /// No CredentialsPolicy admits the request, or its terms cannot be put in force.
    PolicyDenied,
    MissingNamespace,

    /// The cloud does not accept the credential that made the call.
    Refused,
    /// The credential is accepted, but may not do this.
    Denied,
    NotFound,
    AlreadyExists,
    /// The cloud asks for fewer calls, and for this long a pause if it says.
    Throttled(Duration),
    /// 5xx, broken connections, timeouts and the like. A write may have been applied.
    Passing,
    /// There is no way to the cloud at all, or none to a server that we trust. Nothing was sent.
    Unreachable,
    /// A limit on a size or a number is reached.
    OverLimit,
    /// It cannot be deleted while something is attached to it.
    InUse,
    /// Any other refusal.
    Other,

    RootMissing,
    /// The root lacks a key.
    RootIncomplete,
    RootMalformed,
    RootRefused,
    /// It is of another account, or leads to a server that is out of reach while the earlier root's is not.
    RootHeldBack,
    /// The root's permissions allow neither mode.
    Insufficient,

    /// We acted on an old view of the cluster, or no longer lead. Nothing to report.
    Outdated,
}

impl Cause {
    pub fn because(self, message: impl AsRef<str>) -> Failure {
        Failure { cause: self, message: text::bounded(message.as_ref(), 900) }
    }

    /// Says nothing about the request or the root, and is likely to end by itself.
    pub fn is_passing(self) -> bool {
        matches!(self, Self::Throttled(_) | Self::Passing | Self::Unreachable | Self::Outdated)
    }

    /// There is a root, and it is at fault.
    pub fn is_bad_root(self) -> bool {
        matches!(self, Self::RootRefused | Self::RootHeldBack | Self::RootMalformed | Self::RootIncomplete)
    }

    /// Trying again is no use until the request, the root or a namespace changes.
    pub fn awaits_a_change(self) -> bool {
        self.is_bad_root()
            || matches!(
                self,
                Self::Invalid
                    | Self::Blocked
                    | Self::PolicyDenied
                    | Self::MissingNamespace
                    | Self::RootMissing
                    | Self::Insufficient
            )
    }

    /// The result label of a cloud call.
    pub fn label(self) -> &'static str {
        match self {
            Self::Invalid | Self::Unmet | Self::Blocked => "invalid",
            Self::Refused => "refused",
            Self::Denied => "denied",
            Self::NotFound => "not_found",
            Self::AlreadyExists => "exists",
            Self::Throttled(_) => "throttled",
            Self::Unreachable => "unreachable",
            _ => "error",
        }
    }
}

impl Failure {
    /// Puts what was being done in front of the message.
    pub fn during(self, what: impl std::fmt::Display) -> Self {
        self.cause.because(format!("{what}: {}", self.message))
    }
}

pub trait Tolerate<T> {
    /// Turns a failure of this cause into `None`.
    fn unless(self, cause: Cause) -> Result<Option<T>>;
}

impl<T> Tolerate<T> for Result<T> {
    fn unless(self, cause: Cause) -> Result<Option<T>> {
        match self {
            Err(failure) if failure.cause == cause => Ok(None),
            other => other.map(Some),
        }
    }
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        let cause = match apiserver::code(&error) {
            Some(409) => Cause::Outdated,
            Some(400..429) => Cause::Other,
            _ => Cause::Passing,
        };
        cause.because(apiserver::describe(&error))
    }
}
