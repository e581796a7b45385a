//! Calls to one bucket. They are few, and S3's SDK is large, so they are signed here.
//!
//! A bucket's name is anyone's to take. So each call names our account as the owner, and S3 refuses it otherwise.

use std::time::SystemTime;

use aws_lc_rs::digest::{SHA256, digest};
use aws_sigv4::http_request::{
    PayloadChecksumKind, PercentEncodingMode, SignableBody, SignableRequest, SigningSettings,
    UriPathNormalizationMode, sign,
};
use aws_sigv4::sign::v4::SigningParams;
use aws_smithy_runtime_api::client::identity::Identity;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::Method;
use keyturn_common::key;
use keyturn_rules::failure::{Cause, Failure, Result};
use keyturn_rules::secret::Data;

use super::{address, xml};
use crate::aws::context::Aws;
use crate::aws::send::read_error;
use crate::client::Effect;
use crate::http::{Answer, Request};

const OWNER: &str = "x-amz-expected-bucket-owner";

type Headers = Vec<(&'static str, String)>;

/// A `path` is empty, `?subresource` or `/object`, and needs no encoding.
pub struct S3<'a> {
    aws: &'a Aws,
    root: &'a Data,
    pub bucket: &'a str,
    pub arn: String,
    pub account: String,
    region: String,
    url: String,
}

impl<'a> S3<'a> {
    /// Without a region, S3 is asked for it. A bucket that does not exist yet is in the cluster's.
    pub async fn new(aws: &'a Aws, root: &'a Data, bucket: &'a str, region: Option<String>) -> Result<Self> {
        let (endpoint, account) = (aws.s3_endpoint.clone()?, aws.account(root).await?);
        let url_in = |region: &str| {
            address::of_bucket(bucket, if endpoint.is_fips { "s3-fips" } else { "s3" }, region)
        };
        let region = match region {
            None if endpoint.url.is_none() => {
                let head = Request::new(Effect::Read, Method::HEAD, url_in(&endpoint.region));
                let is_answer = |answer: &Answer| answer.status.as_u16() < 500;
                region_in(&head.send_allowing(&aws.calls, "s3:HeadBucket", is_answer, refusal).await?)
            }
            named => named,
        };
        let region = region.unwrap_or_else(|| endpoint.region.clone());
        let url = match &endpoint.url {
            Some(url) => format!("{}/{bucket}", url.trim_end_matches('/')),
            None => url_in(&region),
        };
        let arn = format!("arn:{}:s3:::{bucket}", account.partition);
        Ok(Self { aws, root, bucket, arn, account: account.id.clone(), region, url })
    }

    /// [`Cause::NotFound`] means that the bucket is missing, and `None` that this part of it is.
    pub async fn get(&self, operation: &'static str, path: &str) -> Result<Option<String>> {
        let request = self.signed(Method::GET, path, vec![(OWNER, self.account.clone())], "").await?;
        let is_absent = |answer: &Answer| {
            answer.status == 404
                && code(answer).is_some_and(|it| it.starts_with("NoSuch") && it != "NoSuchBucket")
        };
        let answer = request.send_allowing(&self.aws.calls, operation, is_absent, refusal).await?;
        Ok(answer.status.is_success().then(|| String::from_utf8_lossy(&answer.body).into_owned()))
    }

    /// Reads an object with no credential, as STS does.
    pub async fn get_as_stranger(&self, path: &str) -> Result<()> {
        let request = Request::get(format!("{}{path}", self.url)).header(OWNER, &self.account);
        request.send(&self.aws.calls, "s3:GetObject", refusal).await.map(drop)
    }

    pub async fn put(
        &self,
        operation: &'static str,
        path: &str,
        body: &str,
        mut headers: Headers,
    ) -> Result<()> {
        let kind = if body.starts_with('<') { "application/xml" } else { "application/json" };
        headers.extend([
            (OWNER, self.account.clone()),
            ("content-type", kind.to_owned()),
            // S3 takes a bucket's settings only with a checksum.
            ("x-amz-sdk-checksum-algorithm", "SHA256".to_owned()),
            ("x-amz-checksum-sha256", BASE64_STANDARD.encode(digest(&SHA256, body.as_bytes()))),
        ]);
        let request = self.signed(Method::PUT, path, headers, body).await?;
        request.send(&self.aws.calls, operation, refusal).await.map(drop)
    }

    /// This one call takes no expected owner: it makes a bucket of ours, or fails.
    pub async fn create(&self) -> Result<()> {
        let body = match self.region.as_str() {
            "us-east-1" => String::new(),
            region => {
                xml::document("CreateBucketConfiguration", |it| xml::leaf(it, "LocationConstraint", region))
            }
        };
        let headers = vec![("content-type", "application/xml".to_owned())];
        let request = self.signed(Method::PUT, "", headers, &body).await?;
        let request = request.header("content-length", body.len().to_string());
        let is_ours = |answer: &Answer| code(answer).as_deref() == Some("BucketAlreadyOwnedByYou");
        request.send_allowing(&self.aws.calls, "s3:CreateBucket", is_ours, refusal).await.map(drop)
    }

    async fn signed(&self, method: Method, path: &str, headers: Headers, body: &str) -> Result<Request> {
        let identity: Identity = self.aws.credentials(self.root).await?.into();
        let url = format!("{}{path}", self.url);
        let unfit = || Cause::Blocked.because("cannot sign a call to S3; check its endpoint and the region");
        let mut settings = SigningSettings::default();
        settings.payload_checksum_kind = PayloadChecksumKind::XAmzSha256;
        settings.percent_encoding_mode = PercentEncodingMode::Single;
        settings.uri_path_normalization_mode = UriPathNormalizationMode::Disabled;
        let params = SigningParams::builder().identity(&identity).region(&self.region).name("s3");
        let params = params.time(SystemTime::now()).settings(settings).build().map_err(|_| unfit())?;
        let named = headers.iter().map(|(name, value)| (*name, value.as_str()));
        let signable =
            SignableRequest::new(method.as_str(), &url, named, SignableBody::Bytes(body.as_bytes()));
        let signature = sign(signable.map_err(|_| unfit())?, &params.into()).map_err(|_| unfit())?;
        let (added, _) = signature.into_parts().0.into_parts();
        let added = added.iter().map(|header| (header.name(), header.value().to_owned()));
        let effect = if method == Method::GET { Effect::Read } else { Effect::Write };
        let request = Request::new(effect, method, url).body(body);
        Ok(headers
            .into_iter()
            .chain(added)
            .fold(request, |request, (name, value)| request.header(name, value)))
    }
}

/// S3 names a bucket's region to anyone, also in a refusal or a redirect.
fn region_in(answer: &Answer) -> Option<String> {
    answer.header("x-amz-bucket-region").filter(|region| key::is_label(region)).map(str::to_owned)
}

fn code(answer: &Answer) -> Option<String> {
    xml::texts(&String::from_utf8_lossy(&answer.body), "Code").pop()
}

fn refusal(answer: &Answer) -> Failure {
    let Some(code) = code(answer) else { return answer.not_from("S3") };
    let body = String::from_utf8_lossy(&answer.body);
    let (cause, text) = match code.as_str() {
        "NoSuchBucket" => (Cause::NotFound, "the bucket does not exist".to_owned()),
        "BucketAlreadyExists" => (Cause::Taken, "the bucket belongs to another AWS account".to_owned()),
        "PermanentRedirect" | "AuthorizationHeaderMalformed" | "IllegalLocationConstraintException" => {
            let region = region_in(answer).unwrap_or_else(|| "another region".to_owned());
            (Cause::Blocked, format!("the bucket is in {region}, which --service-account-issuer must name"))
        }
        "SlowDown" => (Cause::Throttled(Default::default()), "AWS is throttling calls".to_owned()),
        "OperationAborted" | "TemporaryRedirect" | "RequestTimeout" => {
            (Cause::Passing, "the bucket is not ready".to_owned())
        }
        _ => {
            let message = xml::texts(&body, "Message").pop();
            return read_error(answer.status.as_u16(), Some(&code), message.as_deref(), 0);
        }
    };
    cause.because(format!("{text} ({code})"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_redirect_gives_the_region_but_never_another_host() {
        for (header, region) in [("eu-west-2", Some("eu-west-2")), ("example.com/", None)] {
            let mut answer = Answer::of(301, "");
            answer.headers.insert("x-amz-bucket-region", header.parse().unwrap());
            assert_eq!(region_in(&answer).as_deref(), region);
        }
    }

    #[test]
    fn only_s3s_own_word_proves_that_a_bucket_is_missing() {
        let error = |code: &str| format!("<Error><Code>{code}</Code><Message>No.</Message></Error>");
        for (status, body, cause) in [
            (404, error("NoSuchBucket"), Cause::NotFound),
            (404, "<html>Not Found</html>".to_owned(), Cause::Passing),
            (403, error("AccessDenied"), Cause::Denied),
            (409, error("BucketAlreadyExists"), Cause::Taken),
            (301, error("PermanentRedirect"), Cause::Blocked),
            (500, error("InternalError"), Cause::Passing),
        ] {
            assert_eq!(refusal(&Answer::of(status, &body)).cause, cause, "{body}");
        }
    }
}
