//! What a minted Secret says about its own key. It is written together with the key, so the two never disagree.

use jiff::Timestamp;
use keyturn_clouds::secret::Secret;
use keyturn_common::api::request::STATE;
use serde::{Deserialize, Serialize};

/// Of the annotation and of the rotation record.
pub const FORMAT: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct State {
    pub v: u32,
    pub identity: String,
    /// The key's id. Empty while the identity is being retired.
    pub key: String,
    /// Of our keys of the Secret, to notice an edit without asking the cloud.
    pub digest: String,
    pub created: Timestamp,
    /// A digest of the `rotate` annotation that this key answers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trigger: Option<String>,
    /// The ids of replaced keys, from publication until they are revoked. The restarter looks for this member.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rotation: Option<Vec<String>>,
}

impl State {
    /// A Secret with no readable state, such as one of the Go operator's, is judged by asking the cloud.
    pub fn of(secret: &Secret) -> Option<Self> {
        serde_json::from_str(secret.metadata.annotation(STATE)?).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_opens_whole() {
        let stored = r#"{"v":1,"identity":"u","key":"k","digest":"d","created":"2030-01-01T00:00:00Z","trigger":"t","rotation":["o"]}"#;
        assert_eq!(serde_json::to_string(&serde_json::from_str::<State>(stored).unwrap()).unwrap(), stored);
    }
}
