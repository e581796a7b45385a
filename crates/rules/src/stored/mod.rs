//! The JSON that cred-controller keeps in annotations and in a request's status.
//!
//! A form that a decision rests on has a version, which is checked when it is read.

pub mod history;
pub mod issuer;
pub mod ledger;
pub mod note;
pub mod root;
pub mod state;
pub mod unclaimed;
mod version;

pub use version::Unreadable;

/// The Secrets in the home namespace that hold what is known about roots.
pub const PUBLISHED_ROOT: &str = "keyturn-published-root";
pub const REFUSED_ROOTS: &str = "keyturn-refused-roots";

#[cfg(test)]
mod tests;
