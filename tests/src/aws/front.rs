//! What a client of AWS meets before moto: the fault layer, the rate limit, and what has not spread yet.

use std::collections::{BTreeMap, BTreeSet};

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http::request::Parts;
use http::{HeaderValue, StatusCode, header};
use parking_lot::Mutex;

use super::strain::Strain;
use super::xml_field;
use crate::server::forward;
use crate::{Call, Dialect};

pub(super) struct Front {
    pub moto: String,
    pub region: String,
    pub http: reqwest::Client,
    /// While this is `Some`, it gathers the new keys, which are refused.
    pub unspread: Mutex<Option<BTreeSet<String>>>,
    /// Likewise, for the keys that `ListAccessKeys` leaves out.
    pub unlisted: Mutex<Option<BTreeSet<String>>>,
    pub strain: Mutex<Strain>,
}

impl Front {
    /// For a call over the network. The test's own go straight to [`Self::handle`].
    pub async fn serve(&self, parts: Parts, body: Bytes) -> Response {
        let call = Query.describe(&parts, &body);
        if let Some((status, code, message)) = self.strain.lock().refusal(&call) {
            return error(status, code, &message);
        }
        let response = self.handle(parts, body).await;
        if matches!(call.op.as_str(), "CreateUser" | "CreateRole") && response.status().is_success() {
            self.strain.lock().made_identity(&call.target);
        }
        response
    }

    pub async fn handle(&self, parts: Parts, body: Bytes) -> Response {
        let call = Query.describe(&parts, &body);
        if self.unspread.lock().as_ref().is_some_and(|keys| keys.contains(&call.caller)) {
            let message = "The security token included in the request is invalid.";
            return error(StatusCode::FORBIDDEN, "InvalidClientTokenId", message);
        }
        let response = forward(&self.http, &self.moto, &parts, body).await;
        if !matches!(call.op.as_str(), "CreateAccessKey" | "ListAccessKeys") {
            return response;
        }
        let (mut head, body) = response.into_parts();
        let body = axum::body::to_bytes(body, usize::MAX).await.unwrap_or_default();
        let mut xml = String::from_utf8_lossy(&body).into_owned();
        if call.op == "CreateAccessKey" {
            for late in [&self.unspread, &self.unlisted] {
                late.lock().iter_mut().for_each(|keys| keys.extend(xml_field(&xml, "AccessKeyId")));
            }
            xml_field(&xml, "AccessKeyId").into_iter().for_each(|id| self.strain.lock().made_key(id));
        } else {
            self.unlisted.lock().iter().flatten().for_each(|id| remove_member(&mut xml, id));
            head.headers.remove(header::CONTENT_LENGTH);
        }
        Response::from_parts(head, Body::from(xml))
    }

    /// moto picks service and partition from this header, even for a call that is not signed.
    pub fn routing(&self, service: &str) -> HeaderValue {
        let scope = format!("unsigned/20000101/{}/{service}/aws4_request", self.region);
        format!("AWS4-HMAC-SHA256 Credential={scope}, SignedHeaders=host, Signature=0")
            .parse()
            .expect("ASCII")
    }
}

fn remove_member(xml: &mut String, containing: &str) {
    if let Some(at) = xml.find(containing)
        && let (Some(start), Some(end)) = (xml[..at].rfind("<member>"), xml[at..].find("</member>"))
    {
        xml.replace_range(start..at + end + "</member>".len(), "");
    }
}

fn form(request: &Parts, body: &Bytes) -> BTreeMap<String, String> {
    let query = url::form_urlencoded::parse(request.uri.query().unwrap_or_default().as_bytes());
    query.chain(url::form_urlencoded::parse(body)).map(|(name, value)| (name.into(), value.into())).collect()
}

fn error(status: StatusCode, code: &str, message: &str) -> Response {
    let id = format!("{:032x}", fastrand::u128(..));
    let side = if status.is_server_error() { "Receiver" } else { "Sender" };
    let error = format!("<Type>{side}</Type><Code>{code}</Code><Message>{message}</Message>");
    let body = format!("<ErrorResponse><Error>{error}</Error><RequestId>{id}</RequestId></ErrorResponse>");
    (status, [("content-type", "text/xml"), ("x-amzn-requestid", &id)], body).into_response()
}

/// The name of a call to S3, as its API reference has it.
fn s3_operation(request: &Parts) -> String {
    let path = request.uri.path().trim_matches('/');
    let query = url::form_urlencoded::parse(request.uri.query().unwrap_or_default().as_bytes());
    let subresource = query.filter(|(_, value)| value.is_empty()).map(|(name, _)| name.into_owned()).next();
    let thing = if path.contains('/') { "Object" } else { "Bucket" };
    let verb = capitalized(&request.method.as_str().to_lowercase());
    match (verb.as_str(), thing, subresource.as_deref()) {
        _ if path.is_empty() => "ListBuckets".to_owned(),
        ("Put", "Bucket", None) => "CreateBucket".to_owned(),
        ("Get", "Bucket", None) => "ListObjects".to_owned(),
        (_, _, Some("publicAccessBlock")) => format!("{verb}PublicAccessBlock"),
        (_, _, subresource) => format!("{verb}{thing}{}", capitalized(subresource.unwrap_or_default())),
    }
}

fn capitalized(word: &str) -> String {
    word.chars().take(1).flat_map(char::to_uppercase).chain(word.chars().skip(1)).collect()
}

/// AWS's query protocol, and S3 in path style. A call's caller is its key id, and its detail is
/// `REGION/SERVICE` as signed.
pub(super) struct Query;

impl Dialect for Query {
    fn describe(&self, request: &Parts, body: &Bytes) -> Call {
        let mut form = form(request, body);
        let signature = request.headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
        let scope = signature.and_then(|text| text.split_once("Credential=")).map_or("", |(_, scope)| scope);
        let scope: Vec<_> = scope.split('/').collect();
        let (op, write) = match form.remove("Action") {
            Some(action) => {
                let read =
                    ["Get", "List", "Simulate", "Describe", "Assume"].iter().any(|it| action.starts_with(it));
                (action, !read)
            }
            None => (s3_operation(request), !request.method.is_safe()),
        };
        let names = ["UserName", "RoleName", "RoleArn", "PolicySourceArn", "OpenIDConnectProviderArn", "Url"];
        let target = names.iter().find_map(|it| form.remove(*it));
        Call {
            op,
            write,
            target: target.unwrap_or_else(|| request.uri.path().trim_matches('/').to_owned()),
            caller: scope[0].to_owned(),
            detail: scope.get(2..4).unwrap_or_default().join("/"),
            ..Call::default()
        }
    }

    fn error(&self, status: StatusCode, code: &str) -> Response {
        match (status.as_u16(), code) {
            (429, "") => error(StatusCode::BAD_REQUEST, "Throttling", "Rate exceeded"),
            (403, "") => error(status, "AccessDenied", "A fault injected by the test"),
            (409, "") => error(status, "ConcurrentModification", "A fault injected by the test"),
            (_, "") => error(status, "ServiceFailure", "A fault injected by the test"),
            _ => error(status, code, "A fault injected by the test"),
        }
    }
}
