//! Tells a root that is a role from one that is a key. Whether it is well formed is for `cred-controller` to say.

use super::CREDENTIALS;
use crate::secret::Data;

/// The setting's name in a credentials file, and as a variable. Case does not matter.
pub const ROLE_ARN: [&str; 2] = ["role_arn", "aws_role_arn"];
pub const TOKEN_FILE: [&str; 2] = ["web_identity_token_file", "aws_web_identity_token_file"];

/// Whether the root names a role and has no access key, in its own keys or in its credentials file.
pub fn is_role_root(root: &Data) -> bool {
    let keys: Vec<&str> = root.iter().map(|(key, _)| key).collect();
    let file = keys.iter().find(|key| key.eq_ignore_ascii_case(CREDENTIALS)).and_then(|key| root.text(key));
    let file = file.unwrap_or_default();
    let settings = file.lines().filter_map(|line| line.split_once(['=', ':']));
    let settings = settings.map(|(name, _)| name.trim().trim_start_matches("export ").trim());
    let names: Vec<&str> = keys.into_iter().filter(|key| root.text(key).is_some()).chain(settings).collect();
    let has = |wanted: &str| names.iter().any(|name| name.eq_ignore_ascii_case(wanted));
    ROLE_ARN.into_iter().any(has) && !has("aws_secret_access_key")
}
