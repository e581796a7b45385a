//! The ServiceAccount token with which Keyturn assumes the root's role.
//!
//! The root Secret names the file, so nothing is sent to AWS unless it has the form of such a token.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use keyturn_rules::failure::{Cause, Result};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

use super::root_role::MOUNTED_TOKEN;

/// In bytes. STS takes no larger token.
const LARGEST: u64 = 20_000;
const NO_TOKEN: &str = "it holds no ServiceAccount token";

pub struct OwnToken {
    text: SecretString,
    /// What a role must trust, in words. Nothing in it is secret.
    pub claims: String,
}

impl OwnToken {
    pub async fn read(path: &str) -> Result<Self> {
        let unusable = |why: String| {
            Cause::Other.because(format!(
                "cannot use the file that web_identity_token_file names: {why}; Keyturn's Deployment has its token \
                 at {MOUNTED_TOKEN}"
            ))
        };
        let file = tokio::fs::metadata(path).await.map_err(|error| unusable(error.to_string()))?;
        if !file.is_file() || !(1..=LARGEST).contains(&file.len()) {
            return Err(unusable(NO_TOKEN.to_owned()));
        }
        let text = tokio::fs::read_to_string(path).await.map_err(|error| unusable(error.to_string()))?;
        Self::parse(text.trim()).ok_or_else(|| unusable(NO_TOKEN.to_owned()))
    }

    pub fn text(&self) -> &str {
        self.text.expose_secret()
    }

    fn parse(text: &str) -> Option<Self> {
        let parts: Vec<&str> = text.split('.').collect();
        let [_, payload, _] = parts[..] else { return None };
        let claims: Value = serde_json::from_slice(&URL_SAFE_NO_PAD.decode(payload).ok()?).ok()?;
        let (subject, issuer) = (claims["sub"].as_str()?, claims["iss"].as_str()?);
        let audience = claims["aud"].as_str().or(claims["aud"][0].as_str()).unwrap_or("(none)");
        let claims = format!("subject {subject} with audience {audience} from issuer {issuer}");
        Some(Self { text: text.to_owned().into(), claims })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_tells_what_a_role_must_trust() {
        let payload = URL_SAFE_NO_PAD.encode(r#"{"iss": "https://i.test", "sub": "s", "aud": ["a"]}"#);
        let token = OwnToken::parse(&format!("head.{payload}.signature")).unwrap();
        assert_eq!(token.claims, "subject s with audience a from issuer https://i.test");
        for other in ["", "hush", "a.b.c", "a.e30.c", "a.W10.c"] {
            assert!(OwnToken::parse(other).is_none(), "{other}");
        }
    }

    #[tokio::test]
    async fn a_file_that_is_no_token_is_refused_without_being_quoted() {
        for (name, why) in [("Cargo.toml", NO_TOKEN), ("src", NO_TOKEN), ("absent", "No such file")] {
            let read = OwnToken::read(&format!("{}/{name}", env!("CARGO_MANIFEST_DIR"))).await;
            let message = read.err().expect("a refusal").message;
            assert!(message.contains(why) && !message.contains("[package]"), "{message}");
        }
    }
}
