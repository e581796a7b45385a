//! A form's version is read before anything else of it.

use serde::Deserialize;
use serde::de::DeserializeOwned;

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Unreadable {
    #[error("has format {0}, which this release of Keyturn does not know")]
    Version(u64),
    #[error("is damaged")]
    Damaged,
}

pub fn version(text: &str) -> Result<u64, Unreadable> {
    #[derive(Deserialize)]
    struct Versioned {
        v: u64,
    }
    serde_json::from_str(text).map(|Versioned { v }| v).map_err(|_| Unreadable::Damaged)
}

pub fn read<T: DeserializeOwned>(text: &str, known: u64) -> Result<T, Unreadable> {
    match version(text)? {
        found if found == known => serde_json::from_str(text).map_err(|_| Unreadable::Damaged),
        found => Err(Unreadable::Version(found)),
    }
}

/// For a form whose later versions only add to it.
pub fn read_any<T: DeserializeOwned>(text: &str, known: &[u64]) -> Result<T, Unreadable> {
    match version(text)? {
        found if known.contains(&found) => read(text, found),
        found => Err(Unreadable::Version(found)),
    }
}
