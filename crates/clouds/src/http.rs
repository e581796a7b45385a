//! One JSON or form call to a cloud, for the platforms that have no SDK.
//!
//! No failure made here quotes a request or an answer, since either may hold a secret.

use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, RETRY_AFTER};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use keyturn_rules::failure::{Cause, Failure, Result};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::calls::Calls;
use crate::client::Effect;

/// Has no `Debug`, since it may hold a secret.
#[must_use]
pub struct Request {
    effect: Effect,
    method: Method,
    url: String,
    headers: Vec<(&'static str, String)>,
    body: Bytes,
}

impl Request {
    pub fn new(effect: Effect, method: Method, url: impl Into<String>) -> Self {
        Self { effect, method, url: url.into(), headers: Vec::new(), body: Bytes::new() }
    }

    pub fn get(url: impl Into<String>) -> Self {
        Self::new(Effect::Read, Method::GET, url)
    }

    /// A POST that changes nothing, such as a login. So a standby may make it too.
    pub fn ask(url: impl Into<String>) -> Self {
        Self::new(Effect::Read, Method::POST, url)
    }

    pub fn post(url: impl Into<String>, body: &Value) -> Self {
        Self::new(Effect::Write, Method::POST, url).json(body)
    }

    pub fn patch(url: impl Into<String>, body: &Value) -> Self {
        Self::new(Effect::Write, Method::PATCH, url).json(body)
    }

    pub fn delete(url: impl Into<String>) -> Self {
        Self::new(Effect::Write, Method::DELETE, url)
    }

    pub fn header(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.headers.push((name, value.into()));
        self
    }

    pub fn bearer(self, token: &str) -> Self {
        self.header("authorization", format!("Bearer {token}"))
    }

    pub fn query(mut self, name: &str, value: &str) -> Self {
        let joint = if self.url.contains('?') { '&' } else { '?' };
        self.url = format!("{}{joint}{name}={}", self.url, utf8_percent_encode(value, RESERVED));
        self
    }

    pub fn body(self, text: &str) -> Self {
        Self { body: text.to_owned().into(), ..self }
    }

    pub fn json(self, body: &Value) -> Self {
        Self { body: body.to_string().into(), ..self }.header("content-type", "application/json")
    }

    pub fn form(self, fields: &[(&str, &str)]) -> Self {
        let body = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        Self { body: body.into(), ..self }.header("content-type", "application/x-www-form-urlencoded")
    }

    /// Returns a 2xx answer. `refusal` interprets any other, and [`Answer::failure`] will do for that.
    pub async fn send(
        &self,
        calls: &Calls,
        operation: &'static str,
        refusal: impl Fn(&Answer) -> Failure,
    ) -> Result<Answer> {
        self.send_allowing(calls, operation, |_| false, refusal).await
    }

    /// Like [`Self::send`], but it also returns the other answers that `is_allowed` picks.
    pub async fn send_allowing(
        &self,
        calls: &Calls,
        operation: &'static str,
        is_allowed: impl Fn(&Answer) -> bool,
        refusal: impl Fn(&Answer) -> Failure,
    ) -> Result<Answer> {
        let attempt = || async {
            let (head, body) = calls.http.send(self.effect, self.build()?).await?.into_parts();
            let answer = Answer { operation, status: head.status, headers: head.headers, body };
            if answer.status.is_success() || is_allowed(&answer) { Ok(answer) } else { Err(refusal(&answer)) }
        };
        calls.call(operation, attempt).await
    }

    fn build(&self) -> Result<http::Request<Bytes>> {
        let mut request = http::Request::builder().method(self.method.clone()).uri(&self.url);
        for (name, value) in &self.headers {
            let unfit =
                |_| Cause::Invalid.because(format!("the value for header {name} has a control character"));
            let mut value = HeaderValue::from_str(value).map_err(unfit)?;
            value.set_sensitive(true);
            request = request.header(*name, value);
        }
        let request = request.header(ACCEPT, "application/json").body(self.body.clone());
        request.map_err(|_| Cause::Blocked.because("the endpoint is not a valid URL"))
    }
}

pub struct Answer {
    operation: &'static str,
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Answer {
    #[cfg(test)]
    pub fn of(status: u16, body: impl ToString) -> Self {
        let (status, body) = (StatusCode::from_u16(status).unwrap(), body.to_string().into());
        Self { operation: "op", status, headers: HeaderMap::new(), body }
    }

    /// The body of a success. One of another shape comes from something in between, such as a proxy.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_slice(&self.body).map_err(|_| self.unexpected())
    }

    /// One member of that body. A missing one reads as null.
    pub fn member<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        let member = self.json::<Map<String, Value>>()?.remove(name).unwrap_or_default();
        serde_json::from_value(member).map_err(|_| self.unexpected())
    }

    fn unexpected(&self) -> Failure {
        Cause::Passing.because(format!("{}: the answer is not the expected JSON", self.operation))
    }

    /// The body, or null if it is not JSON. For picking an error's code and message.
    pub fn value(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    /// `error.message`, where Google and Keystone put theirs. It may quote a secret.
    pub fn error_message(&self) -> String {
        self.value()["error"]["message"].as_str().unwrap_or_default().to_owned()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// What the status alone says.
    pub fn cause(&self) -> Cause {
        match self.status.as_u16() {
            400 | 422 => Cause::Invalid,
            401 => Cause::Refused,
            403 => Cause::Denied,
            404 | 410 => Cause::NotFound,
            409 => Cause::AlreadyExists,
            429 => Cause::Throttled(self.retry_after()),
            407 | 408 | 500.. => Cause::Passing,
            _ => Cause::Other,
        }
    }

    /// [`Self::cause`], with a message such as `HTTP 403 Forbidden`.
    pub fn failure(&self) -> Failure {
        self.cause().because(format!("HTTP {}", self.status))
    }

    /// For an error that is not in the service's form. It comes from something in between, whose 404 proves no absence.
    pub fn not_from(&self, service: &str) -> Failure {
        let cause = Some(self.cause()).filter(|cause| cause.is_passing()).unwrap_or(Cause::Passing);
        cause.because(format!("{}, and not from {service}", self.failure()))
    }

    /// `Retry-After` as seconds, whole or not, or as a date. Zero if it is absent, and an hour at most.
    fn retry_after(&self) -> Duration {
        let text = self.header(RETRY_AFTER.as_str()).unwrap_or_default().trim();
        let until = || {
            let date = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok()?;
            Some(date.duration_since(jiff::Timestamp::now()).as_secs_f64())
        };
        let seconds = text.parse::<f64>().ok().or_else(until).unwrap_or_default();
        Duration::try_from_secs_f64(seconds.clamp(0.0, 3600.0)).unwrap_or_default()
    }
}

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
const RESERVED_IN_PATH: &AsciiSet = &RESERVED.remove(b'@');

/// The text as exactly one segment of a URL's path.
pub fn segment(text: &str) -> String {
    match text {
        // URL parsers resolve these even when they are encoded once, and an empty one names the collection.
        "" | "." | ".." => format!("%25{text}"),
        _ => utf8_percent_encode(text, RESERVED_IN_PATH).to_string(),
    }
}

/// An endpoint that secrets may be sent to, without a final slash.
pub fn parse_https(text: &str) -> Result<String, String> {
    let url = url::Url::parse(text.trim()).ok().filter(|url| url.scheme() == "https");
    let is_bare = |url: &url::Url| !url.authority().contains('@') && url.query().or(url.fragment()).is_none();
    let url = url.filter(is_bare).ok_or("it must be an https URL with no user and no query")?;
    Ok(url.as_str().trim_end_matches('/').to_owned())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn answer(status: u16, retry_after: &str, body: &'static str) -> Answer {
        let headers = HeaderMap::from_iter([(RETRY_AFTER, retry_after.parse().unwrap())]);
        Answer { headers, ..Answer::of(status, body) }
    }

    #[test]
    fn any_retry_after_gives_a_bounded_pause() {
        for (header, millis) in [
            ("2", 2000),
            ("0.5", 500),
            ("-1", 0),
            ("NaN", 0),
            ("soon", 0),
            ("1e99", 3_600_000),
            ("Sun, 06 Nov 1994 08:49:37 GMT", 0),
            ("Thu, 01 Jan 2099 00:00:00 GMT", 3_600_000),
        ] {
            assert_eq!(
                answer(429, header, "").cause(),
                Cause::Throttled(Duration::from_millis(millis)),
                "{header}"
            );
        }
    }

    #[test]
    fn no_failure_quotes_a_body_or_a_header() {
        let odd = answer(401, "", r#"{"token": "hush"}"#);
        let unsendable = Request::get("https://cloud.test").bearer("hush\n").build().unwrap_err();
        for failure in
            [odd.failure(), odd.json::<std::collections::BTreeMap<String, u8>>().unwrap_err(), unsendable]
        {
            assert!(!failure.message.contains("hush"), "{failure}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn user_text_stays_in_its_place_in_a_url(text in r"[./\\?#%&= 2e]{0,4}|\PC{0,12}") {
            let request = Request::get(format!("https://cloud.test/a/{}/b", segment(&text))).query("q", &text);
            let url = url::Url::parse(&request.build().unwrap().uri().to_string()).unwrap();
            let path: Vec<_> = url.path_segments().unwrap().collect();
            prop_assert!(matches!(path[..], ["a", middle, "b"] if !middle.is_empty()), "{path:?}");
            prop_assert_eq!(url.query_pairs().into_owned().collect::<Vec<_>>(), [("q".to_owned(), text)]);
        }
    }
}
