//! What Keyturn notes on the request itself, where those who can only edit its Secret cannot reach.
//!
//! It is written together with the finalizer, so a first key costs no extra write. Whoever can edit the request can
//! edit this too, so it names no identity and never leads to a copy of the root.

use keyturn_common::Key;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Note {
    /// The Secret that was last served. It is noted before that Secret is written.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<Key>,
    /// An identity may exist. It is noted before the first call that could make one.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub minted: bool,
    /// A digest of the last value of the `rotate` annotation that was acted on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trigger: Option<String>,
}
