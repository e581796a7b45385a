//! What Keyturn notes on the request itself, where those who can only edit its Secret cannot reach.
//!
//! It is written together with the finalizer, so a first key costs no extra write. Whoever can edit the request can
//! edit this too, so it never leads to a copy of the root, and a role that it names counts only by its marks.

use keyturn_common::api::Meta;
use keyturn_common::{Key, digest};
use serde::{Deserialize, Serialize};

pub const ROTATE: &str = "keyturn.dev/rotate";
pub const REVOKE: &str = "keyturn.dev/revoke";
pub const REENABLE: &str = "keyturn.dev/reenable";

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Note {
    /// The Secret that was last served. It is noted before that Secret is written.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<Key>,
    /// An identity may exist. It is noted before the first call that could make one.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub minted: bool,
    /// A role of this name may exist. It is noted before the first call that could make one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub role: Option<String>,
    /// The values that were last acted on.
    #[serde(flatten)]
    pub answered: Orders,
}

/// Digests of the annotations that act once for each new value.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Orders {
    #[serde(rename = "trigger", skip_serializing_if = "Option::is_none")]
    pub rotate: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revoke: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reenable: Option<String>,
}

impl Orders {
    /// Each annotation can be any text of any length.
    pub fn of(request: &Meta) -> Self {
        let read = |name| request.annotation(name).map(|text| digest::of([text])[..16].to_owned());
        Self { rotate: read(ROTATE), revoke: read(REVOKE), reenable: read(REENABLE) }
    }

    /// Those that are not the `answered` ones. The removal of an annotation asks for nothing.
    pub fn without(&self, answered: &Self) -> Self {
        let new =
            |asked: &Option<String>, answered: &Option<String>| asked.clone().filter(|_| asked != answered);
        Self {
            rotate: new(&self.rotate, &answered.rotate),
            revoke: new(&self.revoke, &answered.revoke),
            reenable: new(&self.reenable, &answered.reenable),
        }
    }

    pub fn or(self, other: Self) -> Self {
        Self {
            rotate: self.rotate.or(other.rotate),
            revoke: self.revoke.or(other.revoke),
            reenable: self.reenable.or(other.reenable),
        }
    }
}
