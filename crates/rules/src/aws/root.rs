//! Tells a root that is a role from one that is a key. Whether it is well formed is for `cred-controller` to say.

use std::collections::BTreeMap;

use configparser::ini::Ini;

use super::{CREDENTIALS, SECRET_KEY};
use crate::failure::Result;
use crate::secret::Data;
use crate::values::malformed;

const LARGEST_FILE_KIB: usize = 64;
/// The setting's name in a credentials file, and as a variable. Case does not matter.
pub const ROLE_ARN: [&str; 2] = ["role_arn", "aws_role_arn"];
pub const TOKEN_FILE: [&str; 2] = ["web_identity_token_file", "aws_web_identity_token_file"];

/// Whether the root names a role that no access key overrides, in its own keys or in its credentials file.
pub fn is_role_root(root: &Data) -> bool {
    let value = |data: &Data, name: &str| {
        data.iter().filter(|(key, _)| key.eq_ignore_ascii_case(name)).find_map(|(key, _)| data.text(key))
    };
    let file = value(root, CREDENTIALS).and_then(|text| profile(CREDENTIALS, text).ok());
    let (file, _) = file.unwrap_or_default();
    let has_role = |data: &Data| ROLE_ARN.iter().any(|name| value(data, name).is_some());
    let has_key = |data: &Data| value(data, SECRET_KEY).is_some();
    !has_key(root) && (has_role(&file) || has_role(root) && !has_key(&file))
}

/// The settings of the profile `default`, or of the only one, and how many other profiles there are.
pub fn profile(name: &str, text: String) -> Result<(Data, usize)> {
    if text.len() > LARGEST_FILE_KIB << 10 {
        return Err(malformed(name, format!("is longer than {LARGEST_FILE_KIB} KiB")));
    }
    let profiles = Ini::new().read(text).map_err(|_| malformed(name, "is not a shared credentials file"))?;
    let mut profiles = BTreeMap::from_iter(profiles);
    // A line that is no setting, such as a title above the first profile, makes no profile.
    profiles.retain(|_, settings| settings.values().any(Option::is_some));
    let chosen = match profiles.remove("default").or_else(|| profiles.remove("profile default")) {
        None if profiles.len() > 1 => {
            return Err(malformed(name, "has several profiles, and none is named default"));
        }
        found => found.or_else(|| profiles.pop_first().map(|(_, only)| only)),
    };
    let chosen = chosen.ok_or_else(|| malformed(name, "is not a shared credentials file"))?;
    let settings = chosen.into_iter().map(|(setting, value)| match value {
        Some(value) => (setting.strip_prefix("export ").unwrap_or(&setting).trim().to_owned(), value),
        None => ("?".to_owned(), String::new()),
    });
    Ok((BTreeMap::from_iter(settings).into_iter().collect(), profiles.len()))
}
