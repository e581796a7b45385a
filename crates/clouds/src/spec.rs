//! Reads the schemaless parts of a request.

use keyturn_common::api::request::CredentialsRequest;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};

use crate::failure::{Cause, Result};

/// Where Azure's and GCP's Secrets say that the token is, unless `cloudTokenPath` is set.
pub const USUAL_TOKEN_PATH: &str = "/var/run/secrets/openshift/serviceaccount/token";
/// Real specs are below 8 KiB.
const LARGEST: usize = 256 << 10;

/// `spec.providerSpec` as a `T`. The error names the field. Nesting is limited to serde_json's 128 levels.
pub fn parse<T: DeserializeOwned>(request: &CredentialsRequest) -> Result<T> {
    let text = request.spec.provider_spec.as_ref().map_or("{}", |spec| spec.text());
    if text.len() > LARGEST {
        return Err(Cause::Invalid.because("spec.providerSpec is larger than 256 KiB"));
    }
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(text)).map_err(|error| {
        let (path, problem) = (error.path().to_string(), error.inner().to_string());
        let problem = problem.rsplit_once(" at line ").map_or(&*problem, |(problem, _)| problem);
        let path = if path == "." { String::new() } else { format!(".{}", crate::naming::head(&path, 200)) };
        Cause::Invalid.because(format!("spec.providerSpec{path}: {problem}"))
    })
}

/// A field of `status.providerStatus`, if it is a string that is not empty.
pub fn status_field(request: &CredentialsRequest, field: &str) -> Option<String> {
    let status: serde_json::Value =
        serde_json::from_str(request.status.as_ref()?.provider_status.as_ref()?.text()).ok()?;
    status[field].as_str().filter(|text| !text.is_empty()).map(str::to_owned)
}

/// For `deserialize_with`: Go writes `null` for an empty list or map.
pub fn null_as_default<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(
    from: D,
) -> Result<T, D::Error> {
    Option::deserialize(from).map(Option::unwrap_or_default)
}
