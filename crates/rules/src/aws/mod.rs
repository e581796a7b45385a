//! What can be said of a request for AWS without calling AWS.

pub mod root;
pub mod spec;
mod wildcard;
pub mod within;

use keyturn_common::api::request::CredentialsRequest;

use crate::secret::Data;
use crate::spec::{USUAL_TOKEN_PATH, status_field};

/// The key of a Secret that holds the SDKs' own file.
pub const CREDENTIALS: &str = "credentials";
pub const KEY_ID: &str = "aws_access_key_id";
pub const SECRET_KEY: &str = "aws_secret_access_key";
/// The field of `providerStatus` that has the ARN of the request's role.
pub const ROLE_ARN_FIELD: &str = "roleARN";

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

/// The ARN of the role that the status names.
pub fn role_of(request: &CredentialsRequest) -> Option<String> {
    status_field(request, ROLE_ARN_FIELD)
}

/// Where the pods of a federated request have their token. The default is ccoctl's.
pub fn token_path(request: &CredentialsRequest) -> &str {
    match request.spec.cloud_token_path.trim() {
        "" => USUAL_TOKEN_PATH,
        path => path,
    }
}
