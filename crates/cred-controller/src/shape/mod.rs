//! The extra keys of a Secret: its credential again, in the shapes that the request asks for.
//!
//! They are a pure function of the credential that is being written, so they change in the same write. A bad
//! annotation holds up nothing: the last good one, which the Secret records, is rendered in its place.

mod template;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use keyturn_clouds::{Format, Platform};
use keyturn_common::api::Meta;
use keyturn_common::api::request::CredentialsRequest;
use keyturn_common::text;
use keyturn_rules::failure::{Cause, Failure};
use keyturn_rules::fit::Needs;
use keyturn_rules::secret::{Data, Secret};
use serde::{Deserialize, Serialize};

pub const FORMAT: &str = "keyturn.dev/secret-format";
pub const TEMPLATE: &str = "keyturn.dev/secret-template";
/// On the Secret: a [`Record`], as JSON.
pub const RECORD: &str = "keyturn.dev/shaped";

const FORMATS: [(&str, Format); 2] = [("env", Format::Env), ("velero", Format::Velero)];

/// What each of the two annotations last made. Whoever can edit this can edit the keys themselves.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Record {
    #[serde(skip_serializing_if = "Option::is_none")]
    format: Option<Made>,
    #[serde(skip_serializing_if = "Option::is_none")]
    template: Option<Made>,
}

#[derive(Serialize, Deserialize)]
struct Made {
    from: String,
    keys: Vec<String>,
}

impl Record {
    fn of(secret: &Secret) -> Self {
        let text = secret.metadata.annotation(RECORD);
        text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }

    fn has(&self, key: &str) -> bool {
        self.format.iter().chain(&self.template).flat_map(|made| &made.keys).any(|it| it == key)
    }
}

pub struct Shaped {
    pub data: Data,
    /// The value of annotation [`RECORD`].
    pub record: Option<String>,
    pub fault: Option<Failure>,
}

pub fn is_asked(request: &Meta) -> bool {
    request.annotation(FORMAT).or(request.annotation(TEMPLATE)).is_some()
}

/// The keys of the Secret that are the credential itself.
pub fn own_data(platform: &dyn Platform, secret: &Secret) -> Data {
    let record = if platform.has_fixed_keys() { Record::default() } else { Record::of(secret) };
    secret.data.only(|key| platform.owns_key(key) && !record.has(key))
}

/// The extra keys that the Secret has.
pub fn extra_data(platform: &dyn Platform, secret: &Secret) -> Data {
    let record = Record::of(secret);
    secret.data.only(|key| record.has(key) && !is_reserved(platform, key))
}

fn is_reserved(platform: &dyn Platform, key: &str) -> bool {
    platform.has_fixed_keys() && platform.owns_key(key)
}

/// The extra keys that go with `credential`, in a Secret that is now as `old`.
pub fn extras(platform: &dyn Platform, request: &Meta, credential: &Data, old: &Secret) -> Shaped {
    let is_free = |key: &str| credential.get(key).is_none() && !is_reserved(platform, key);
    let render = |annotation: &str, text: &str| -> Result<Data, String> {
        let data = match annotation {
            FORMAT => formats(platform, text, credential)?,
            _ => template::render(text, credential, platform.region(credential).as_deref())?,
        };
        let taken = data.iter().map(|(key, _)| key).find(|key| !is_free(key)).map(str::to_owned);
        match taken {
            Some(key) => Err(format!("may not set {key}, which is a key of the credential itself")),
            None => Ok(data),
        }
    };
    let (mut all, mut fault) = (BTreeMap::<String, Vec<u8>>::new(), None);
    let mut make = |annotation: &str, last: Option<Made>| -> Option<Made> {
        let text = request.annotation(annotation)?;
        let (from, data) = match render(annotation, text) {
            Ok(data) => (text.to_owned(), data),
            Err(problem) => {
                fault.get_or_insert(Cause::Invalid.because(format!("annotation {annotation} {problem}")));
                let Made { from, keys } = last?;
                // Keys that cannot follow a new credential go, or they would keep a revoked key or the root.
                let is_current = own_data(platform, old) == *credential;
                let is_kept = |key: &str| is_current && is_free(key) && keys.iter().any(|it| it == key);
                let data = render(annotation, &from).unwrap_or_else(|_| old.data.only(is_kept));
                (from, data)
            }
        };
        all.extend(data.iter().map(|(key, value)| (key.to_owned(), value.to_vec())));
        let keys = data.iter().map(|(key, _)| key.to_owned()).collect();
        Some(Made { from, keys })
    };
    let last = Record::of(old);
    // A template comes second, so that it can replace a key of a format.
    let record = Record { format: make(FORMAT, last.format), template: make(TEMPLATE, last.template) };
    let is_empty = record.format.is_none() && record.template.is_none();
    let record = serde_json::to_string(&record).ok().filter(|_| !is_empty);
    Shaped { data: Data::from_iter(all), record, fault }
}

/// What the consumers of `old` must be able to do before it takes a role's `form`, with the extra keys of that.
pub fn needs(
    platform: &dyn Platform,
    request: &CredentialsRequest,
    audience: &str,
    form: &Data,
    old: &Secret,
) -> Needs {
    let (own, extra) = (own_data(platform, old), extra_data(platform, old));
    let shaped = extras(platform, &request.metadata, form, old).data;
    let before: Data = own.iter().chain(extra.iter()).collect();
    let after: Data = form.iter().chain(shaped.iter()).collect();
    Needs::new(request, audience, &before, &after)
}

/// `list` is the names of formats, separated by commas.
fn formats(platform: &dyn Platform, list: &str, credential: &Data) -> Result<Data, String> {
    // It is copied into the record, which must not make the Secret too large to write.
    if list.len() > 100 {
        return Err("is longer than 100 characters".to_owned());
    }
    let mut made = Vec::new();
    for name in list.split(',').map(str::trim).filter(|name| !name.is_empty()) {
        let Some((_, format)) = FORMATS.into_iter().find(|(known, _)| known.eq_ignore_ascii_case(name))
        else {
            let hint = text::suggestion(name, &FORMATS.map(|(known, _)| known));
            return Err(format!("has the unknown format {}; {hint}", text::quoted(name)));
        };
        let lack = || format!("has the format {name}, which this credential cannot take; use {TEMPLATE}");
        made.push(platform.in_format(format, credential).ok_or_else(lack)?);
    }
    Ok(made.iter().flat_map(|data| data.iter()).collect())
}
