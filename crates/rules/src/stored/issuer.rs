//! The issuer's record, as one Secret in the home namespace.
//!
//! It holds nothing secret. But its keys are published, so whoever can write it can assume every role.

use serde_json::json;

use super::version::{self, Unreadable};
use crate::issuer::Record;
use crate::secret::Secret;

pub const NAME: &str = "keyturn-issuer";
pub const KEY: &str = "record.json";
const FORMAT: u64 = 1;

pub fn text(record: &Record) -> String {
    let mut form = json!(record);
    form["v"] = json!(FORMAT);
    form.to_string()
}

pub fn read(secret: &Secret) -> Result<Record, Unreadable> {
    version::read(&secret.data.text(KEY).ok_or(Unreadable::Damaged)?, FORMAT)
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    #[test]
    fn format_1_opens_whole_and_a_later_one_does_not_open() {
        let open = |stored: &Value| {
            let text = stored.to_string();
            read(&Secret { data: [(KEY, text.as_bytes())].into_iter().collect(), ..Default::default() })
        };
        let time = "2030-01-01T00:00:00Z";
        let stored = json!({
            "v": 1, "cluster": "c", "bucket": "b", "silent": ["s"], "idle": true,
            "providers": [{"url": "https://u", "arn": "a", "unservedSince": time}],
            "keys": [{"jwk": {"kid": "k"}, "unservedSince": time}],
            "published": {"bucket": "b", "url": "https://u"},
            "fault": {"message": "m", "since": time},
        });
        assert_eq!(text(&open(&stored).unwrap()).parse::<Value>().unwrap(), stored);
        assert_eq!(open(&json!({"v": 2})), Err(Unreadable::Version(2)));
    }
}
