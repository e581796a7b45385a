//! The role in a root Secret that has no access key. No message quotes a value.

use keyturn_rules::aws::root::{ROLE_ARN, TOKEN_FILE};
use keyturn_rules::failure::{Cause, Result};
use keyturn_rules::secret::Data;
use keyturn_rules::values::{line, malformed};

use super::forms::{self, CREDENTIALS, KEY_ID, SECRET_KEY};
use super::root::{self, Profile, RootKey, stored_as, unquoted};
use crate::root_keys;

/// Where the shipped Deployment has its token for AWS.
pub const MOUNTED_TOKEN: &str = "/var/run/secrets/keyturn/serviceaccount/token";
/// A file in the token form has it, and it asks for what Keyturn does in any case.
const REGIONAL: &str = "sts_regional_endpoints";

#[derive(Clone, Debug, PartialEq)]
pub struct RootRole {
    pub arn: String,
    pub token_file: String,
}

impl RootRole {
    /// `None` if the Secret names no role, or has a whole access key as well.
    pub fn of(root: &Data) -> Result<Option<Self>> {
        Ok(Self::with_unused(root)?.map(|(role, _)| role))
    }

    /// Also returns a sentence for each part of the Secret that has no effect.
    fn with_unused(root: &Data) -> Result<Option<(Self, Vec<String>)>> {
        if RootKey::of(root).is_ok() {
            return Ok(None);
        }
        let (role, used, mut unused) = if names_role(root) {
            (Self::of_settings(root)?, stored_names(root), Vec::new())
        } else {
            let has_part_of_key = [KEY_ID, SECRET_KEY].iter().any(|name| stored_as(root, name).is_some());
            let Some(name) = stored_as(root, CREDENTIALS).filter(|_| !has_part_of_key) else {
                return Ok(None);
            };
            let profile = Profile::read(root, name)?;
            if !names_role(&profile.settings) {
                return Ok(None);
            }
            profile.refuse(&root::OTHER_SOURCES)?;
            let role = Self::of_settings(&profile.settings)
                .map_err(|failure| failure.during(format!("in the file {name}")))?;
            let mut used = stored_names(&profile.settings);
            used.push(REGIONAL);
            (role, vec![name], profile.unused(&used))
        };
        let others = root.iter().map(|(name, _)| name).filter(|name| !used.contains(name));
        unused.extend(others.map(|name| format!("key {name} has no effect")));
        Ok(Some((role, unused)))
    }

    /// The name follows the role's path in the ARN.
    pub fn name(&self) -> &str {
        self.arn.rsplit('/').next().unwrap_or_default()
    }

    fn of_settings(data: &Data) -> Result<Self> {
        let value = |names: [&'static str; 2], hint: &str| match stored(data, names) {
            Some(name) => data.required(name).map(|text| unquoted(&text).to_owned()),
            None => Err(Cause::RootIncomplete.because(format!("key {} is missing or empty{hint}", names[0]))),
        };
        let arn = forms::word(ROLE_ARN[0], &value(ROLE_ARN, "")?)?;
        if !is_role(&arn) {
            return Err(malformed(ROLE_ARN[0], "is not of the form arn:aws:iam::123456789012:role/NAME"));
        }
        let hint = format!("; Keyturn's Deployment has its token at {MOUNTED_TOKEN}");
        let token_file = line(TOKEN_FILE[0], value(TOKEN_FILE, &hint)?, 4)?;
        if !token_file.starts_with('/') {
            return Err(malformed(TOKEN_FILE[0], format!("is not an absolute path{hint}")));
        }
        Ok(Self { arn, token_file })
    }
}

/// A sentence for each part of a root of either kind that has no effect. Each becomes an Event.
pub fn unused(root: &Data) -> Vec<String> {
    let unused = match (RootKey::of(root), RootRole::with_unused(root)) {
        (Ok(RootKey { unused, .. }), _) | (_, Ok(Some((_, unused)))) => unused,
        _ => {
            let known = [KEY_ID, SECRET_KEY, CREDENTIALS, ROLE_ARN[0], TOKEN_FILE[0]];
            return root_keys::unused_when_respelt(root, &known, &[]);
        }
    };
    unused.into_iter().take(root_keys::MOST_NAMED).collect()
}

fn stored<'a>(data: &'a Data, names: [&'static str; 2]) -> Option<&'a str> {
    names.into_iter().find_map(|name| stored_as(data, name))
}

fn stored_names(data: &Data) -> Vec<&str> {
    [ROLE_ARN, TOKEN_FILE].into_iter().filter_map(|names| stored(data, names)).collect()
}

/// Half a role beside a part of a key is taken for a faulty key.
fn names_role(data: &Data) -> bool {
    let found = stored_names(data).len();
    found == 2 || found == 1 && stored_as(data, KEY_ID).is_none()
}

fn is_role(arn: &str) -> bool {
    let parts: Vec<&str> = arn.splitn(6, ':').collect();
    let ["arn", partition, "iam", "", account, resource] = parts[..] else { return false };
    let is_account = account.len() == 12 && account.bytes().all(|byte| byte.is_ascii_digit());
    partition.starts_with("aws") && is_account && resource.starts_with("role/") && !resource.ends_with('/')
}

#[cfg(test)]
mod tests {
    use keyturn_rules::aws::root::is_role_root;

    use super::*;

    const ARN: &str = "arn:aws:iam::123456789012:role/ops/root";
    const PAIR: [(&str, &str); 2] = [("role_arn", ARN), ("web_identity_token_file", "/token")];

    fn data(keys: &[(&str, &str)]) -> Data {
        keys.iter().copied().collect()
    }

    fn file(more: &str) -> Data {
        saved(format!("[default]\nrole_arn = {ARN}\nweb_identity_token_file = /token\n{more}"))
    }

    fn saved(text: String) -> Data {
        data(&[(CREDENTIALS, &text)])
    }

    #[test]
    fn a_role_as_people_store_it_is_the_same_role() {
        let role = RootRole { arn: ARN.into(), token_file: "/token".into() };
        assert_eq!(role.name(), "root");
        for root in [
            data(&PAIR),
            data(&[
                ("AWS_ROLE_ARN", &format!("\"{ARN}\"\n")),
                ("AWS_WEB_IDENTITY_TOKEN_FILE", " /token\r\n"),
            ]),
            file("# aws_access_key_id = AKIA1"),
            forms::with_role(ARN, "/token").unwrap(),
            saved(format!(
                "\u{feff}[profile ops]\r\nrole_arn=\"{ARN}\"\r\nweb_identity_token_file='/token'\r\n"
            )),
            saved(format!("[default]\nrole_arn: {ARN}\nweb_identity_token_file: /token # projected")),
            saved(format!("export AWS_ROLE_ARN={ARN}\nexport AWS_WEB_IDENTITY_TOKEN_FILE=/token")),
        ] {
            assert_eq!(RootRole::with_unused(&root), Ok(Some((role.clone(), Vec::new()))));
            assert!(is_role_root(&root));
        }
    }

    #[test]
    fn a_whole_key_counts_before_a_role_and_what_has_no_effect_is_named() {
        let both = data(&[PAIR[0], PAIR[1], (KEY_ID, "AKIA1"), (SECRET_KEY, "hush")]);
        assert_eq!((RootRole::of(&both), is_role_root(&both)), (Ok(None), false));
        assert_eq!(unused(&both)[0], "key role_arn has no effect while the Secret has an access key");
        assert_eq!(unused(&data(&[PAIR[0], PAIR[1], ("a", "b")])), ["key a has no effect"]);
        assert_eq!(unused(&file("region = x")), ["setting region in key credentials has no effect"]);
    }

    #[test]
    fn the_default_profile_decides_between_a_role_and_a_key() {
        let key = "aws_access_key_id = AKIA1\naws_secret_access_key = hush";
        let role = format!("role_arn = {ARN}\nweb_identity_token_file = /token");
        for (default, other, is_role) in [(role.as_str(), key, true), (key, role.as_str(), false)] {
            let root = saved(format!("[other]\n{other}\n[default]\n{default}"));
            assert_eq!((RootRole::of(&root).unwrap().is_some(), is_role_root(&root)), (is_role, is_role));
        }
    }

    #[test]
    fn a_faulty_role_is_refused_with_its_fault() {
        for (root, fault) in [
            (data(&[PAIR[0]]), MOUNTED_TOKEN),
            (data(&[PAIR[1]]), "key role_arn is missing or empty"),
            (data(&[("role_arn", "hush"), PAIR[1]]), "is not of the form"),
            (data(&[("role_arn", &ARN.replace("role/", "user/")), PAIR[1]]), "is not of the form"),
            (data(&[PAIR[0], (PAIR[1].0, "hush")]), "is not an absolute path"),
            (file("source_profile = hush"), "has the setting source_profile"),
        ] {
            let failure = RootRole::of(&root).unwrap_err();
            assert!(failure.cause.is_bad_root() && failure.message.contains(fault), "{failure}");
            assert!(!failure.message.contains("hush"), "{failure}");
        }
    }
}
