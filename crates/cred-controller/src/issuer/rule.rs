//! Which keys are published and which providers are trusted, as pure functions of the API servers' answers.
//!
//! What any API server serves is added at once. Something is withdrawn only when all have answered without it for the
//! whole retention time: one that is silent may still be signing with it.

use std::time::Duration;

use jiff::Timestamp;
use keyturn_common::duration;
use keyturn_rules::failure::{Cause, Result};
use keyturn_rules::issuer::{Fault, Jwk, Provider, Publication, Record, SigningKey};

/// STS reads no more keys of a key set than this.
const MOST_KEYS: usize = 100;

/// What one API server says of the issuer. It has at least one key.
#[derive(Clone, Debug)]
pub struct Served {
    pub url: String,
    pub keys: Vec<Jwk>,
}

/// The answer of each API server that is known.
pub struct Answers(pub Vec<Result<Served>>);

impl Answers {
    fn served(&self) -> impl Iterator<Item = &Served> {
        self.0.iter().flatten()
    }

    pub fn keys(&self) -> Vec<Jwk> {
        self.served().flat_map(|served| served.keys.clone()).collect()
    }

    pub fn urls(&self) -> impl Iterator<Item = &str> {
        self.served().map(|served| served.url.as_str())
    }

    /// The time from which the absence of something counts, if it has not been counting before.
    fn absent_from(&self, now: Timestamp) -> Option<Timestamp> {
        (!self.0.is_empty() && self.0.iter().all(Result::is_ok)).then_some(now)
    }
}

/// Adds the keys that are served, and starts or stops the clock of all else.
pub fn observe(record: &mut Record, answers: &Answers, now: Timestamp) {
    let clock = |since: Option<Timestamp>, is_served: bool| {
        answers.absent_from(now).filter(|_| !is_served).map(|now| since.unwrap_or(now))
    };
    let served = answers.keys();
    // A key that only bears the id of a served one must not stand in its place.
    record.keys.retain(|key| served.contains(&key.jwk) || served.iter().all(|it| it.id() != key.jwk.id()));
    for jwk in &served {
        if record.keys.iter().all(|key| key.jwk != *jwk) {
            record.keys.push(SigningKey { jwk: jwk.clone(), unserved_since: None });
        }
    }
    for key in &mut record.keys {
        key.unserved_since = clock(key.unserved_since, served.contains(&key.jwk));
    }
    for provider in &mut record.providers {
        provider.unserved_since =
            clock(provider.unserved_since, answers.urls().any(|url| url == provider.url));
    }
    record.silent = answers.0.iter().filter_map(|it| Some(it.as_ref().err()?.message.clone())).collect();
}

/// Puts the issuer to publish first among the providers, and returns its URL. While API servers differ, a new issuer
/// wins once and then stays. `check` says whether the cloud could use a URL.
pub fn choose(record: &mut Record, answers: &Answers, check: impl Fn(&str) -> Result<()>) -> Result<String> {
    let rank = |url: &str| record.providers.iter().position(|provider| provider.url == url);
    let Some(url) = answers.urls().min_by_key(|url| (check(url).is_err(), rank(url))) else {
        let first = answers.0.iter().find_map(|answer| answer.clone().err());
        return Err(first.unwrap_or_else(|| Cause::Passing.because("no API server has answered")));
    };
    check(url)?;
    let provider = match rank(url) {
        Some(at) => record.providers.remove(at),
        None => Provider { url: url.to_owned(), arn: None, unserved_since: None },
    };
    record.providers.insert(0, provider);
    Ok(url.to_owned())
}

/// The ids of the keys that were found published, and were not known.
#[derive(Debug, Default, PartialEq)]
pub struct Unknown {
    pub adopted: Vec<String>,
    pub refused: Vec<String>,
}

/// Takes in the keys that were found at first contact with a place, since they may have signed tokens. Later it takes
/// in none: whoever has put one there could assume every role.
pub fn adopt(
    record: &mut Record,
    place: Option<Publication>,
    found: Vec<Jwk>,
    answers: &Answers,
    now: Timestamp,
) -> Unknown {
    let is_first_contact = record.published != place;
    record.published = place;
    let mut unknown = Unknown::default();
    for jwk in found {
        if record.keys.iter().any(|key| key.jwk.is_same_as(&jwk)) {
            continue;
        }
        let has_room =
            record.keys.len() < MOST_KEYS && record.keys.iter().all(|key| key.jwk.id() != jwk.id());
        if is_first_contact && has_room {
            unknown.adopted.push(jwk.id().to_owned());
            record.keys.push(SigningKey { jwk, unserved_since: answers.absent_from(now) });
        } else {
            unknown.refused.push(jwk.id().to_owned());
        }
    }
    unknown
}

/// Withdraws what no valid token can need. Returns the URLs of the providers to delete, which stay in the record
/// until that is done.
pub fn expire(record: &mut Record, now: Timestamp, retention: Duration) -> Vec<String> {
    let is_over =
        |since: Option<Timestamp>| since.is_some_and(|since| duration::until(now, since) >= retention);
    record.keys.retain(|key| !is_over(key.unserved_since));
    let mut over = Vec::new();
    for provider in record.providers.iter_mut().skip(1).filter(|it| is_over(it.unserved_since)) {
        provider.arn = None;
        over.push(provider.url.clone());
    }
    over
}

/// Notes the current provider's ARN. A role can trust only its own account's providers, so after a move to another
/// account the former ones are forgotten.
pub fn set_provider(record: &mut Record, arn: &str) {
    let account = |arn: &str| arn.split(':').nth(4).map(str::to_owned);
    if let Some(current) = record.providers.first_mut() {
        current.arn = Some(arn.to_owned());
    }
    record.providers.retain(|it| it.arn.as_deref().is_none_or(|other| account(other) == account(arn)));
}

/// A fault keeps its time while its message changes.
pub fn set_fault(record: &mut Record, message: Option<String>, now: Timestamp) {
    let since = record.fault.as_ref().map_or(now, |fault| fault.since);
    record.fault = message.map(|message| Fault { message, since });
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::{Value, json};

    use super::*;

    const RETENTION: Duration = Duration::from_secs(3);

    fn at(second: usize) -> Timestamp {
        Timestamp::from_second(second as i64).unwrap()
    }

    /// One key for each letter.
    fn keys(ids: &str, modulus: &str) -> Vec<Jwk> {
        let keys: Vec<Value> =
            ids.chars().map(|id| json!({"kty": "RSA", "kid": id, "n": modulus, "e": "e"})).collect();
        Jwk::all_in(json!({"keys": keys}).to_string().as_bytes())
    }

    /// Each server's URL and keys. One without keys is silent.
    fn answers<'a>(servers: impl IntoIterator<Item = (&'a str, &'a str)>) -> Answers {
        let answer = |(url, ids): (&str, &str)| match ids {
            "" => Err(Cause::Passing.because("silent")),
            ids => Ok(Served { url: url.to_owned(), keys: keys(ids, "n") }),
        };
        Answers(servers.into_iter().map(answer).collect())
    }

    fn place(bucket: &str, url: &str) -> Option<Publication> {
        Some(Publication { bucket: bucket.to_owned(), url: url.to_owned() })
    }

    fn ids(record: &Record) -> String {
        record.keys.iter().map(|key| key.jwk.id()).collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_key_leaves_exactly_when_all_have_answered_without_it_for_the_retention_time(
            history in prop::collection::vec(prop::collection::vec("(a|a|a|a|a|a|b|ab|)", 1..3), 1..30),
        ) {
            let mut record = Record::default();
            for (now, servers) in history.iter().enumerate() {
                let (had, answers) = (ids(&record), answers(servers.iter().map(|ids| ("u", ids.as_str()))));
                observe(&mut record, &answers, at(now));
                expire(&mut record, at(now), RETENTION);
                for id in ['a', 'b'] {
                    let is_absent = |all: &Vec<String>| all.iter().all(|ids| !ids.is_empty() && !ids.contains(id));
                    let is_over = now >= 3 && history[now - 3..=now].iter().all(is_absent);
                    let is_known = had.contains(id) || servers.concat().contains(id);
                    prop_assert_eq!(ids(&record).contains(id), is_known && !is_over);
                }
                let settled = record.clone();
                observe(&mut record, &answers, at(now));
                prop_assert_eq!(&record, &settled);
            }
        }
    }

    #[test]
    fn a_key_that_is_found_published_gets_the_retention_time_and_displaces_no_served_one() {
        let (mut record, first) = (Record::default(), answers([("u", "a")]));
        observe(&mut record, &first, at(0));
        assert_eq!(
            adopt(&mut record, place("b", "u"), keys("abc", "other"), &first, at(0)).adopted,
            ["b", "c"]
        );
        observe(&mut record, &answers([("u", "ab")]), at(2));
        expire(&mut record, at(2), RETENTION);
        assert_eq!(ids(&record), "acb");
        expire(&mut record, at(3), RETENTION);
        assert_eq!(record.jwks(), keys("ab", "n"));
    }

    #[test]
    fn an_unknown_key_is_adopted_only_at_first_contact_with_a_bucket_and_an_issuer() {
        let (mut record, served) = (Record::default(), answers([("u", "a")]));
        observe(&mut record, &served, at(0));
        let mut find = |bucket: &str, url: &str, found: Vec<Jwk>| {
            let unknown = adopt(&mut record, place(bucket, url), found, &served, at(0));
            format!("+{} -{}", unknown.adopted.concat(), unknown.refused.concat())
        };
        assert_eq!(find("one", "u", keys("ab", "n")), "+b -");
        assert_eq!(find("one", "u", keys("abc", "n")), "+ -c");
        assert_eq!(find("one", "u", keys("a", "forged")), "+ -a");
        assert_eq!(find("two", "u", keys("d", "n")), "+d -");
        assert_eq!(find("two", "v", keys("e", "n")), "+e -");
        assert_eq!(record.jwks(), keys("abde", "n"));
    }

    #[test]
    fn a_new_issuer_wins_once_and_the_former_is_trusted_until_its_tokens_have_expired() {
        let mut record = Record::default();
        let mut round = |now, urls: &[&str]| {
            let answers = answers(urls.iter().map(|url| (*url, "a")));
            observe(&mut record, &answers, at(now));
            let check = |url: &str| if url == "bad" { Err(Cause::Blocked.because("bad")) } else { Ok(()) };
            let url = choose(&mut record, &answers, check).ok()?;
            set_provider(&mut record, &url);
            let over = expire(&mut record, at(now), RETENTION);
            let trusted = Vec::from_iter(record.providers.iter().filter_map(|it| it.arn.clone()));
            Some(format!("{} -{}", trusted.join(" "), over.join(" ")))
        };
        assert_eq!(round(0, &["bad"]), None);
        assert_eq!(round(1, &["bad", "old"]).unwrap(), "old -");
        for now in [2, 9] {
            assert_eq!(round(now, &["old", "new"]).unwrap(), "new old -");
        }
        assert_eq!(round(10, &["new"]).unwrap(), "new old -");
        assert_eq!(round(13, &["new"]).unwrap(), "new -old");
    }
}
