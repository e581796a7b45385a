//! The data of AWS Secrets.

pub use keyturn_rules::aws::{CREDENTIALS, KEY_ID, SECRET_KEY};
use keyturn_rules::failure::{Cause, Result};
use keyturn_rules::secret::Data;
use keyturn_rules::values::{line, malformed};

pub const POLICY_ANNOTATION: &str = "cloudcredential.openshift.io/aws-policy-last-applied";
/// The Go operator's default, though its CRD documents another.
const DEFAULT_TOKEN_PATH: &str = "/var/run/secrets/kubernetes.io/serviceaccount/token";

/// The id and the secret of an access key, from a Secret in our own form.
pub fn access_key(data: &Data) -> Result<(String, String)> {
    let part = |key| word(key, &data.required(key)?);
    Ok((part(KEY_ID)?, part(SECRET_KEY)?))
}

/// The key's value, if it can be the id or the secret of an access key.
pub fn word(key: &str, value: &str) -> Result<String> {
    match !value.is_empty() && value.bytes().all(|byte| byte.is_ascii_graphic()) {
        true => line(key, value.to_owned(), 4),
        false => Err(malformed(key, "holds white space or other stray characters")),
    }
}

pub fn with_key(id: &str, secret: &str) -> Data {
    let file = format!("[default]\n{KEY_ID} = {id}\n{SECRET_KEY} = {secret}");
    Data::from_iter([(KEY_ID, id), (SECRET_KEY, secret), (CREDENTIALS, &file)])
}

/// An INI file has no quoting, so a value that could end its line is refused.
pub fn with_role(role_arn: &str, token_path: &str) -> Result<Data> {
    let (role, path) = (role_arn.trim(), token_path.trim());
    let path = if path.is_empty() { DEFAULT_TOKEN_PATH } else { path };
    for (field, value) in [("spec.providerSpec.stsIAMRoleARN", role), ("spec.cloudTokenPath", path)] {
        if value.chars().any(|c| c.is_control() || (c.is_whitespace() && c != ' ')) {
            return Err(Cause::Invalid.because(format!("{field} holds a line break or a control character")));
        }
    }
    let file = format!(
        "[default]\nsts_regional_endpoints = regional\nrole_arn = {role}\nweb_identity_token_file = {path}"
    );
    Ok(Data::from_iter([(CREDENTIALS, file)]))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn user_text_cannot_add_a_line_to_the_credentials_file(a in "[a=\\[\r\n \u{85}\u{2028}]{0,6}", b in "[a\r\n ]{0,4}") {
            let lines = |data: Data| data.text(CREDENTIALS).unwrap().split(['\n', '\r', '\u{85}', '\u{2028}']).count();
            if let Ok(data) = with_role(&a, &b) {
                prop_assert_eq!(lines(data), 4);
            }
            if let Ok((id, secret)) = access_key(&Data::from_iter([(KEY_ID, a), (SECRET_KEY, b)])) {
                prop_assert_eq!(lines(with_key(&id, &secret)), 3);
            }
        }
    }
}
