//! What can be said of a request for AWS without calling AWS.

pub mod root;
pub mod spec;
mod wildcard;
pub mod within;

use crate::secret::Data;

/// The key of a Secret that holds the SDKs' own file.
pub const CREDENTIALS: &str = "credentials";

pub fn is_token_form(data: &Data) -> bool {
    data.text(CREDENTIALS).is_some_and(|file| file.contains("web_identity_token_file"))
}
