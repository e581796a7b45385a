//! The access key in a root Secret, in the forms in which people store one.
//!
//! The Secret's own keys count first, under the exact names and then in any case. Only without them is a shared
//! credentials file read. No message quotes a value.

use keyturn_common::text;
use keyturn_rules::aws::root::{ROLE_ARN, TOKEN_FILE, profile};
use keyturn_rules::failure::{Cause, Result};
use keyturn_rules::secret::Data;
use keyturn_rules::values::malformed;

use super::forms::{self, CREDENTIALS, KEY_ID, SECRET_KEY};

/// What the id of a key from STS begins with.
const TEMPORARY: &str = "ASIA";
/// With one of these, an SDK would act as someone other than the root.
pub const OTHER_SOURCES: [&str; 6] = [
    "source_profile",
    "credential_source",
    "credential_process",
    "sso_session",
    "sso_start_url",
    "sso_role_name",
];
const REMEDY: &str = "use a long-lived access key of an IAM user, or role_arn with web_identity_token_file";

pub struct RootKey {
    pub id: String,
    pub secret: String,
    /// A sentence for each part of the Secret that has no effect.
    pub unused: Vec<String>,
}

impl RootKey {
    pub fn of(root: &Data) -> Result<Self> {
        let [id, secret, file] = [KEY_ID, SECRET_KEY, CREDENTIALS].map(|name| stored_as(root, name));
        let (mut key, mut used) = match (id, secret, file) {
            (None, None, Some(file)) => (Self::of_file(root, file)?, vec![file]),
            _ => (Self::of_keys(root)?, id.into_iter().chain(secret).collect()),
        };
        // A Secret that Keyturn wrote has the same key in both forms.
        let is_the_same =
            |other: Self| (&other.id, &other.secret) == (&key.id, &key.secret) && other.unused.is_empty();
        used.extend(file.filter(|file| Self::of_file(root, file).is_ok_and(is_the_same)));
        let others = root.iter().map(|(name, _)| name).filter(|name| !used.contains(name));
        key.unused.extend(others.map(|name| {
            let is_of_role = ROLE_ARN.iter().chain(&TOKEN_FILE).any(|it| it.eq_ignore_ascii_case(name));
            let reason = if is_of_role { " while the Secret has an access key" } else { "" };
            format!("key {name} has no effect{reason}")
        }));
        Ok(key)
    }

    /// It would expire, and it works only with a session token, which no Secret of ours passes on.
    pub fn refuse_temporary(self) -> Result<Self> {
        if !self.id.starts_with(TEMPORARY) {
            return Ok(self);
        }
        Err(Cause::RootMalformed.because(format!(
            "{KEY_ID} begins with {TEMPORARY}, and such a temporary key cannot be a root, with or without \
             aws_session_token; {REMEDY}"
        )))
    }

    fn of_keys(data: &Data) -> Result<Self> {
        let value = |name| {
            let Some(stored) = stored_as(data, name) else {
                let others = data.iter().map(|(other, _)| other);
                let others = others
                    .filter(|it| ![KEY_ID, SECRET_KEY].iter().any(|ours| it.eq_ignore_ascii_case(ours)));
                let hint = text::nearest(name, others).map(|near| format!("; is {near} meant to be that?"));
                let problem = format!("key {name} is missing or empty{}", hint.unwrap_or_default());
                return Err(Cause::RootIncomplete.because(problem));
            };
            forms::word(stored, unquoted(&data.required(stored)?))
        };
        Ok(Self { id: value(KEY_ID)?, secret: value(SECRET_KEY)?, unused: Vec::new() })
    }

    fn of_file(root: &Data, name: &str) -> Result<Self> {
        let profile = Profile::read(root, name)?;
        profile.refuse(&[ROLE_ARN[0], TOKEN_FILE[0]])?;
        profile.refuse(&OTHER_SOURCES)?;
        let key = Self::of_keys(&profile.settings)
            .map_err(|failure| failure.during(format!("in the file {name}")))?;
        Ok(Self { unused: profile.unused(&[KEY_ID, SECRET_KEY]), ..key })
    }
}

/// The profile that counts in a shared credentials file.
pub struct Profile<'a> {
    /// The key of the Secret that holds the file.
    name: &'a str,
    pub settings: Data,
    has_other_lines: bool,
    other_profiles: usize,
}

impl<'a> Profile<'a> {
    pub fn read(root: &Data, name: &'a str) -> Result<Self> {
        let (lines, other_profiles) = profile(name, root.required(name)?)?;
        // Any other line may be a piece of a secret.
        let is_name =
            |text: &str| text.len() <= 40 && text.bytes().all(|it| it.is_ascii_lowercase() || it == b'_');
        let settings =
            lines.only(|setting| is_name(setting) && (setting.contains('_') || setting.len() <= 8));
        let has_other_lines = settings.iter().count() < lines.iter().count();
        Ok(Self { name, settings, has_other_lines, other_profiles })
    }

    pub fn refuse(&self, settings: &[&str]) -> Result<()> {
        match settings.iter().find(|setting| self.settings.get(setting).is_some()) {
            Some(setting) => Err(malformed(
                self.name,
                format!("has the setting {setting}, which this root cannot have; {REMEDY}"),
            )),
            None => Ok(()),
        }
    }

    pub fn unused(&self, used: &[&str]) -> Vec<String> {
        let name = self.name;
        let others = self.settings.iter().map(|(setting, _)| setting).filter(|it| !used.contains(it));
        let mut unused: Vec<String> =
            others.map(|setting| format!("setting {setting} in key {name} has no effect")).collect();
        if self.has_other_lines {
            unused.push(format!("key {name} has a line that is not a known setting"));
        }
        if self.other_profiles > 0 {
            unused.push(format!("only the profile default in key {name} has an effect"));
        }
        unused
    }
}

/// The key of the Secret that has this name, if it is not blank.
pub fn stored_as<'a>(data: &'a Data, name: &'a str) -> Option<&'a str> {
    let in_any_case = data.iter().map(|(key, _)| key).filter(|key| key.eq_ignore_ascii_case(name));
    let is_blank = |key| data.required(key).is_err_and(|failure| failure.cause == Cause::RootIncomplete);
    [name].into_iter().chain(in_any_case).find(|key| !is_blank(key))
}

/// `kubectl create secret --from-env-file` keeps the quotes of a shell's file. No part of a key has any.
pub fn unquoted(value: &str) -> &str {
    ['"', '\''].iter().find_map(|quote| value.strip_prefix(*quote)?.strip_suffix(*quote)).unwrap_or(value)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const FILE: &str = "[default]\naws_access_key_id = AKIA1\naws_secret_access_key = hush/+\n";
    const PAIR: [(&str, &str); 2] = [(KEY_ID, "AKIA1"), (SECRET_KEY, "hush/+")];

    fn read(keys: &[(&str, &str)]) -> Result<RootKey> {
        RootKey::of(&keys.iter().copied().collect())?.refuse_temporary()
    }

    #[track_caller]
    fn unused(keys: &[(&str, &str)]) -> Vec<String> {
        let key = read(keys).unwrap_or_else(|failure| panic!("{keys:?}: {failure}"));
        assert_eq!([&*key.id, &*key.secret], ["AKIA1", "hush/+"], "{keys:?}");
        key.unused
    }

    #[test]
    fn a_root_as_people_store_it_gives_the_same_key() {
        for keys in [
            &PAIR[..],
            &[("AWS_ACCESS_KEY_ID", "AKIA1"), ("AWS_SECRET_ACCESS_KEY", "hush/+\n")],
            &[("AWS_ACCESS_KEY_ID", "\"AKIA1\""), (SECRET_KEY, "'hush/+'")],
            &[PAIR[0], PAIR[1], (CREDENTIALS, FILE)],
        ] {
            assert_eq!(unused(keys), [""; 0]);
        }
        for file in [
            FILE.to_owned(),
            format!("\u{feff}# Ours\n\n{FILE}; the end").replace('\n', " \r\n\t"),
            FILE.replace(" = ", "=").replace("aws_access_key_id", "AWS_ACCESS_KEY_ID"),
            FILE.replace("default", "profile default"),
            FILE.replace("default", "production"),
            format!("Keys of the cluster\n{}", FILE.replace("default", "production")),
            FILE.replace("AKIA1", "AKIA1 # from May"),
            "export AWS_ACCESS_KEY_ID=\"AKIA1\"\nexport AWS_SECRET_ACCESS_KEY='hush/+'".to_owned(),
        ] {
            assert_eq!(unused(&[(CREDENTIALS, &file)]), [""; 0]);
        }
    }

    #[test]
    fn whatever_has_no_effect_is_named() {
        let other = FILE.replace("AKIA1", "AKIA2");
        for extra in [(CREDENTIALS, &*other), ("AWS_ACCESS_KEY_ID", "AKIA2"), ("aws_session_token", "hush")] {
            assert_eq!(unused(&[PAIR[0], PAIR[1], extra]), [format!("key {} has no effect", extra.0)]);
        }
        let file = format!("{FILE}region = eu-west-1\nhush\n{}", other.replace("default", "test"));
        let expected = [
            "setting region in key credentials has no effect",
            "key credentials has a line that is not a known setting",
            "only the profile default in key credentials has an effect",
        ];
        assert_eq!(unused(&[(CREDENTIALS, &file)]), expected);
    }

    #[test]
    fn what_cannot_be_a_root_is_refused_by_name() {
        let refusal = |keys: &[(&str, &str)]| read(keys).err().expect("a refusal").message;
        let temporary = "such a temporary key cannot be a root";
        assert!(refusal(&[(KEY_ID, "ASIA1"), PAIR[1], ("aws_session_token", "hush")]).contains(temporary));
        assert!(
            refusal(&[("aws_acess_key_id", "AKIA1"), PAIR[1]])
                .ends_with("is aws_acess_key_id meant to be that?")
        );
        assert_eq!(refusal(&[PAIR[0], (CREDENTIALS, FILE)]), "key aws_secret_access_key is missing or empty");
        for (file, cause) in [
            (FILE.replace("AKIA", "ASIA"), temporary),
            (format!("{FILE}role_arn = arn:aws:iam::1:role/r"), "has the setting role_arn"),
            ("[default]\ncredential_process = vault".into(), "has the setting credential_process"),
            (FILE.replace("default", "a") + &FILE.replace("default", "b"), "none is named default"),
            (FILE.replace("aws_secret_access_key", "aws_secret_key"), "is aws_secret_key meant to be that?"),
            (FILE.replace(']', ""), "is not a shared credentials file"),
            ("hush".into(), "is not a shared credentials file"),
            (FILE.repeat(1000), "is longer than 64 KiB"),
        ] {
            let message = refusal(&[(CREDENTIALS, &file)]);
            assert!(message.contains(cause), "{message}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
        })]

        #[test]
        fn any_file_is_read_or_refused_without_being_quoted(
            file in r#"(\[default\]\n|\naws_access_key_id=|\naws_secret_access_key = |Hush9|Hush9|export |[\[\]=:#;"'\r\n\té\x00\u{2028} ]){0,14}"#,
        ) {
            let said = match read(&[(CREDENTIALS, &file)]) {
                Ok(key) => {
                    let written = forms::with_key(&key.id, &key.secret);
                    prop_assert_eq!(forms::access_key(&written), Ok((key.id, key.secret)));
                    key.unused.concat()
                }
                Err(failure) => {
                    prop_assert!(failure.cause.is_bad_root());
                    failure.message
                }
            };
            prop_assert!(!said.to_lowercase().contains("hush"), "{said}");
        }
    }
}
