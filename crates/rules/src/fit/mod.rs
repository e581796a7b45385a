//! Whether the consumers of an AWS Secret would go on working if its key became a role, or its role a key.
//!
//! Only specs are read, so a program that gets the whole Secret is taken to read the SDKs' file unless its spec says
//! otherwise. Every container that gets the credential must also have the token, since a mounted file changes under a
//! running program.

mod maker;
mod profile;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::sync::Arc;

use keyturn_common::api::request::CredentialsRequest;
use keyturn_common::references::segments;
use keyturn_common::{Key, text};
use serde_json::Value;

pub use self::maker::{Maker, MakerKind};
pub use self::profile::Profile;
use self::profile::{KEY_PARTS, Program, Use};
use crate::aws::{CREDENTIALS, is_token_form};
use crate::claim::Claim;
use crate::secret::Data;

/// Where the kubelet puts a pod's token for the API server.
const API_TOKEN_FOLDER: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
const ROLE_VARIABLE: &str = "AWS_ROLE_ARN";
/// The limit for the message of a condition or an Event.
const LONGEST_MESSAGE: usize = 1024;

/// What the change between a key and a role asks of a Secret's consumers. It holds the names of keys, and no value.
pub struct Needs {
    pub secret: Key,
    accounts: Vec<String>,
    audience: String,
    /// The role's trust is someone else's work, so its audience is not known.
    takes_any_audience: bool,
    is_way_back: bool,
    token_path: String,
    /// The keys that the Secret loses.
    lost: BTreeSet<String>,
    /// The keys that then tell of the role.
    changed: BTreeSet<String>,
}

#[derive(PartialEq)]
enum Token {
    Right,
    Missing,
    /// The kubelet never refreshes such a mount.
    Frozen,
    OtherAudience,
}

/// Stands in for the key while the consumers of a role are judged.
pub fn any_key() -> Data {
    KEY_PARTS.into_iter().chain([CREDENTIALS]).map(|key| (key, "any-value")).collect()
}

impl Needs {
    /// `before` and `after` are the keys that Keyturn writes, the extra ones too.
    pub fn new(request: &CredentialsRequest, audience: &str, before: &Data, after: &Data) -> Self {
        let file = after.text(CREDENTIALS).unwrap_or_default();
        let token_path = file.lines().find_map(|line| line.strip_prefix("web_identity_token_file = "));
        let lost = before.iter().map(|(key, _)| key).chain(KEY_PARTS).filter(|key| after.get(key).is_none());
        let changed = after.iter().filter(|(key, value)| before.get(key) != Some(*value));
        Self {
            secret: request.target(),
            accounts: request.spec.service_account_names.iter().map(|name| name.trim().to_owned()).collect(),
            audience: audience.to_owned(),
            takes_any_audience: false,
            is_way_back: !is_token_form(after),
            token_path: token_path.unwrap_or_default().to_owned(),
            lost: lost.map(str::to_owned).collect(),
            changed: changed.map(|(key, _)| key.to_owned()).collect(),
        }
    }

    /// For a role that Keyturn does not keep.
    pub fn with_any_audience(self) -> Self {
        Self { takes_any_audience: true, ..self }
    }

    /// Whether every consumer is fit, whatever its spec says.
    pub fn is_nothing(&self) -> bool {
        self.is_way_back && self.lost.is_empty()
    }

    /// Names all that are not fit, and says what to change in the first. `profiles` are those of the Secret's
    /// namespace, and `readers` the workloads of any namespace that read the Secret through the API.
    pub fn unfit(&self, profiles: &[Arc<Profile>], readers: &[Arc<Claim>]) -> Option<String> {
        let mut found = Vec::new();
        for profile in profiles {
            let faults = self.faults(profile, readers.iter().any(|claim| profile.is_of(claim)));
            if !faults.is_empty() {
                found.push((profile.kind == "Pod", format!("{} {}", profile.kind, profile.key), faults));
            }
        }
        for claim in
            readers.iter().filter(|it| !self.is_way_back && it.key.namespace != self.secret.namespace)
        {
            let fault =
                "it reads the Secret from another namespace, whose ServiceAccounts the role does not trust";
            found.push((false, format!("{} {}", claim.kind, claim.key), vec![fault.to_owned()]));
        }
        // A workload comes before the pods, since that is what a person edits.
        found.sort();
        let (_, first, faults) = found.first()?;
        let (pods, workloads): (Vec<_>, Vec<_>) = found.iter().partition(|it| it.0);
        let lists = [workloads, pods].map(|all| text::some_of(all.iter().map(|it| it.1.as_str()), 2));
        let names = Vec::from_iter(lists.into_iter().filter(|list| !list.is_empty())).join(", ");
        let goal = if self.is_way_back { "key" } else { "role" };
        let message = format!("{names} cannot use a {goal} yet. In {first}, {}", faults.join("; and "));
        Some(text::bounded(&message, LONGEST_MESSAGE))
    }

    /// At most one fault each about the account, the keys and the token, so that one edit can mend them all.
    fn faults(&self, profile: &Profile, is_reader: bool) -> Vec<String> {
        let name = &self.secret.name;
        if !is_reader && !profile.secrets.contains(name) {
            return Vec::new();
        } else if !self.is_way_back && profile.of_drivers.contains(name) {
            return vec![
                "a storage driver gets the Secret, and has no token: give it another Secret".to_owned(),
            ];
        }
        let Some(programs) = &profile.programs else {
            return vec!["there are too many containers and volumes to check".to_owned()];
        };
        let uses = || programs.iter().filter_map(|program| Some((program, program.uses.get(name)?)));
        if self.is_way_back {
            return Vec::from_iter(uses().find_map(|(program, used)| self.role_fault(program, used)));
        }
        let about_keys = uses().find_map(|(program, used)| self.key_fault(program, used));
        let takers: Vec<&Program> =
            uses().filter(|(_, used)| self.takes_credential(used)).map(|(program, _)| program).collect();
        if takers.is_empty() && !is_reader {
            return Vec::from_iter(about_keys);
        }
        let lacks_token = |program: &&Program| self.token(program) != Token::Right;
        let copies: BTreeSet<&str> = takers.iter().copied().flat_map(Program::copies_to).collect();
        // Nothing tells which container calls the API, so one with the token will do.
        let is_unread = is_reader && programs.iter().filter(|it| !it.is_init).all(|it| lacks_token(&it));
        let needs_token = |program: &&Program| {
            program.uses.get(name).is_some_and(|used| self.takes_credential(used))
                || program.mounts_any(&copies)
                || is_unread && !program.is_init
        };
        let lacking: Vec<&Program> = programs.iter().filter(needs_token).filter(lacks_token).collect();
        let account = &profile.account;
        let about_account = (!self.accounts.contains(account)).then(|| {
            format!(
                "ServiceAccount {account} is not in spec.serviceAccountNames: add it, or run as one that is"
            )
        });
        [about_account, about_keys, self.token_fault(&lacking)].into_iter().flatten().collect()
    }

    /// False for a container that takes only the region, for example.
    fn takes_credential(&self, used: &Use) -> bool {
        used.mounts_all
            || !used.prefixes.is_empty()
            || used.keys.iter().any(|key| self.lost.contains(key) || self.changed.contains(key))
    }

    fn key_fault(&self, program: &Program, used: &Use) -> Option<String> {
        let is_key_part = |key: &str| KEY_PARTS.iter().any(|part| part.eq_ignore_ascii_case(key));
        let named = used.keys.iter().chain(&used.required).find(|key| self.lost.contains(*key));
        let takes_all = used.mounts_all || !used.prefixes.is_empty();
        let shaped = self.lost.iter().find(|key| takes_all && !is_key_part(key.as_str()));
        let fault = if let Some(key) = named {
            format!("needs key {key}, which a role's Secret lacks: have it read the file {CREDENTIALS}")
        } else if let Some(key) = shaped {
            format!(
                "gets key {key}, which keyturn.dev/secret-template cannot make for a role: change the template"
            )
        } else if used.mounts_all && program.names_key_file {
            format!("names a file with a part of the key: have it read the file {CREDENTIALS}")
        } else if used.prefixes.iter().any(|it| !it.is_empty() || !self.changed.contains(ROLE_VARIABLE)) {
            format!(
                "takes the key by envFrom: have it read the file {CREDENTIALS}, or use no prefix and \
                 keyturn.dev/secret-format: env"
            )
        } else {
            return None;
        };
        Some(format!("container {} {fault}", program.name))
    }

    fn role_fault(&self, program: &Program, used: &Use) -> Option<String> {
        let has_prefix = used.prefixes.iter().any(|it| !it.is_empty());
        let named = used.keys.iter().chain(&used.required).find(|key| self.lost.contains(*key));
        let key = named.or(self.lost.get(ROLE_VARIABLE).filter(|_| has_prefix))?;
        Some(format!(
            "container {} needs key {key}, which the Secret then lacks: have it read the file {CREDENTIALS}, or use \
             envFrom with no prefix",
            program.name
        ))
    }

    fn token(&self, program: &Program) -> Token {
        let is_file = self.token_path.starts_with('/') && !self.token_path.ends_with('/');
        let found = program.mount_of(&self.token_path).filter(|_| is_file);
        let Some((mount, rest)) = found else { return Token::Missing };
        if mount.has_sub_path && !mount.tokens.is_empty() {
            return Token::Frozen;
        }
        match mount.tokens.iter().find(|(path, _)| segments(path) == rest) {
            Some((_, audience)) if *audience == self.audience => Token::Right,
            Some((_, audience)) if self.takes_any_audience && !audience.is_empty() => Token::Right,
            Some(_) => Token::OtherAudience,
            None => Token::Missing,
        }
    }

    fn token_fault(&self, lacking: &[&Program]) -> Option<String> {
        let (first, path) = (lacking.first()?, &self.token_path);
        let fault = match self.token(first) {
            Token::Frozen => "mounts its token with subPath, which is never renewed".to_owned(),
            Token::OtherAudience => format!("has a token for another audience at {path}"),
            Token::Right | Token::Missing => format!("has no token at {path}"),
        };
        let parts =
            path.rsplit_once('/').filter(|(folder, file)| folder.starts_with('/') && !file.is_empty());
        // A pod cannot have two mounts at one path, and one at the file's own path would hide the new one.
        let is_taken = first.mount_of(path).is_some_and(|(_, rest)| rest.len() <= 1);
        let remedy = match parts {
            None => "set spec.cloudTokenPath to the absolute path of a file in a folder".to_owned(),
            Some((API_TOKEN_FOLDER, _)) => {
                "the token for the API server lies there, so set spec.cloudTokenPath to a file in another folder"
                    .to_owned()
            }
            Some((folder, file)) => {
                let [audience, folder, file] = [self.audience.as_str(), folder, file].map(Value::from);
                let names = text::some_of(lacking.iter().map(|program| program.name.as_str()), 8);
                let way_out = if is_taken {
                    ", in place of the mount that is there; if that must stay, set spec.cloudTokenPath to a file in \
                     another folder"
                } else {
                    ""
                };
                format!(
                    "add the volume {{name: cloud-token, projected: {{sources: [{{serviceAccountToken: {{audience: \
                     {audience}, path: {file}}}}}]}}}} and give {names} the volumeMount {{name: cloud-token, \
                     mountPath: {folder}, readOnly: true}}{way_out}"
                )
            }
        };
        Some(format!("container {} {fault}: {remedy}", first.name))
    }
}
