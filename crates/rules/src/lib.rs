//! The rules and stored forms that `cred-controller` and `kubectl keyturn` share. Nothing here calls a cloud.

pub mod aws;
pub mod azure;
pub mod claim;
pub mod extras;
pub mod failure;
pub mod fit;
#[cfg(test)]
mod fixtures;
pub mod gcp;
pub mod holders;
pub mod inspect;
pub mod issuer;
pub mod ledger;
pub mod note;
pub mod phases;
pub mod pod;
pub mod policy;
pub mod provider;
pub mod reach;
pub mod ruling;
pub mod secret;
pub mod spec;
pub mod stored;
pub mod values;
