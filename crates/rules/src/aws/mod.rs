//! What can be said of a request for AWS without calling AWS.

pub mod root;
pub mod spec;
mod wildcard;
pub mod within;

use keyturn_common::api::request::CredentialsRequest;

use crate::secret::Data;
use crate::spec::USUAL_TOKEN_PATH;

/// The key of a Secret that holds the SDKs' own file.
pub const CREDENTIALS: &str = "credentials";

pub fn is_token_form(data: &Data) -> bool {
    data.text(CREDENTIALS).is_some_and(|file| file.contains("web_identity_token_file"))
}

/// The ARN of the role that a token form names.
pub fn role_in(data: &Data) -> Option<String> {
    let file = data.text(CREDENTIALS).filter(|_| is_token_form(data))?;
    let mut settings = file.lines().filter_map(|line| line.split_once('='));
    let (_, arn) = settings.find(|(name, _)| name.trim() == "role_arn")?;
    Some(arn.trim().to_owned()).filter(|arn| !arn.is_empty())
}

/// Where the pods of a federated request have their token. The default is ccoctl's.
pub fn token_path(request: &CredentialsRequest) -> &str {
    match request.spec.cloud_token_path.trim() {
        "" => USUAL_TOKEN_PATH,
        path => path,
    }
}
