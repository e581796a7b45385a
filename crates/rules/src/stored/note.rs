//! The note, as an annotation of the request.

use keyturn_common::Key;
use keyturn_common::api::request::CredentialsRequest;
use serde::{Deserialize, Serialize};

use super::version::{self, Unreadable};
use crate::note::Note;

pub const ANNOTATION: &str = "keyturn.dev/served";
const FORMAT: u64 = 2;
/// A release that knows no roles must leave such a request alone, and can go on with any other.
const WITH_ROLE: u64 = 3;

#[derive(Serialize, Deserialize)]
struct Form {
    v: u64,
    /// A request that was made from a copy of another has that one's note.
    request: Key,
    #[serde(flatten)]
    note: Note,
}

/// A damaged note counts as a lost one.
pub fn read(request: &CredentialsRequest) -> Result<Option<Note>, Unreadable> {
    match request
        .metadata
        .annotation(ANNOTATION)
        .map(|text| version::read_any::<Form>(text, &[FORMAT, WITH_ROLE]))
    {
        Some(Ok(form)) if form.request == request.metadata.key() => Ok(Some(form.note)),
        Some(Err(unknown @ Unreadable::Version(_))) => Err(unknown),
        _ => Ok(None),
    }
}

pub fn text(request: Key, note: Note) -> String {
    let v = if note.role.is_some() { WITH_ROLE } else { FORMAT };
    serde_json::json!(Form { v, request, note }).to_string()
}

#[cfg(test)]
mod tests {
    use kube::ResourceExt;

    use super::*;

    #[test]
    fn formats_2_and_3_open_whole_on_their_own_request_only() {
        let stored = concat!(
            r#"{"minted":true,"request":{"name":"r","namespace":""},"#,
            r#""secret":{"name":"s","namespace":"n"},"trigger":"t","revoke":"a","reenable":"b","v":2}"#
        );
        let on = |name: &str, text: &str| {
            let mut request = CredentialsRequest::default();
            request.metadata.name = Some(name.into());
            request.annotations_mut().insert(ANNOTATION.into(), text.into());
            read(&request)
        };
        let json = |text: &str| serde_json::from_str::<serde_json::Value>(text).unwrap();
        assert_eq!(json(&text(Key::new("", "r"), on("r", stored).unwrap().unwrap())), json(stored));
        assert_eq!((on("copy", stored), on("r", "{")), (Ok(None), Ok(None)));
        let with_role = r#"{"request":{"name":"r","namespace":""},"role":"c-n-s","v":3}"#;
        assert_eq!(json(&text(Key::new("", "r"), on("r", with_role).unwrap().unwrap())), json(with_role));
        assert_eq!(on("r", r#"{"v":4}"#), Err(Unreadable::Version(4)));
    }
}
