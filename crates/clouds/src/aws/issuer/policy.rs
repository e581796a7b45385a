//! The bucket policy that makes the two documents public, and nothing else.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::documents::{DISCOVERY, KEYS};
use crate::aws::document::items;

const STATEMENT: &str = "KeyturnIssuerDocuments";
/// A statement for every principal is not public if a condition ties one of these to known values.
const NARROWING_KEYS: [&str; 12] = [
    "aws:principalaccount",
    "aws:principalarn",
    "aws:principalorgid",
    "aws:sourceaccount",
    "aws:sourcearn",
    "aws:sourceip",
    "aws:sourceowner",
    "aws:sourcevpc",
    "aws:sourcevpce",
    "aws:userid",
    "s3:dataaccesspointaccount",
    "s3:dataaccesspointarn",
];

/// The policy that the bucket should have in place of `old`, if that will not do. Of the admin's statements, only
/// those go that grant something to everyone.
pub fn mended_policy(old: &Value, bucket_arn: &str) -> Option<Value> {
    let (public, kept): (Vec<&Value>, Vec<&Value>) =
        items(&old["Statement"]).iter().partition(|it| is_public(it) || it["Sid"] == STATEMENT);
    if matches!(public[..], [only] if is_ours(only, bucket_arn)) {
        return None;
    }
    Some(with_ours(kept, bucket_arn))
}

/// Like [`mended_policy`], but it takes nothing away.
pub fn widened_policy(old: &Value, bucket_arn: &str) -> Option<Value> {
    let (statements, all) = (items(&old["Statement"]), format!("{bucket_arn}/*"));
    let will_do = |it: &Value| is_ours(it, bucket_arn) || opened_by(it).contains(all.as_str());
    let kept = statements.iter().filter(|it| it["Sid"] != STATEMENT);
    (!statements.iter().any(will_do)).then(|| with_ours(kept.collect(), bucket_arn))
}

/// Whether [`mended_policy`] would take something from the public.
pub fn opens_more(policy: &Value, bucket_arn: &str) -> bool {
    items(&policy["Statement"]).iter().any(|it| is_public(it) && !is_ours(it, bucket_arn))
}

fn objects(bucket_arn: &str) -> [String; 2] {
    [DISCOVERY, KEYS].map(|name| format!("{bucket_arn}/{name}"))
}

fn with_ours(kept: Vec<&Value>, bucket_arn: &str) -> Value {
    let mut statements: Vec<Value> = kept.into_iter().cloned().collect();
    statements.push(json!({
        "Sid": STATEMENT, "Effect": "Allow", "Principal": "*", "Action": "s3:GetObject",
        "Resource": objects(bucket_arn),
    }));
    json!({"Version": "2012-10-17", "Statement": statements})
}

fn is_ours(statement: &Value, bucket_arn: &str) -> bool {
    let objects = objects(bucket_arn);
    opened_by(statement) == objects.iter().map(String::as_str).collect::<BTreeSet<_>>()
}

/// The resources, if all that the statement does is to let everyone read them.
fn opened_by(statement: &Value) -> BTreeSet<&str> {
    let is_plain = statement["Effect"] == "Allow"
        && names_everyone(&statement["Principal"])
        && statement["Condition"].is_null()
        && texts(&statement["Action"]) == BTreeSet::from(["s3:GetObject"]);
    if is_plain { texts(&statement["Resource"]) } else { BTreeSet::new() }
}

fn is_public(statement: &Value) -> bool {
    statement["Effect"] == "Allow"
        && (names_everyone(&statement["Principal"]) || !statement["NotPrincipal"].is_null())
        && !is_narrowed(&statement["Condition"])
}

fn is_narrowed(condition: &Value) -> bool {
    let operators =
        ["StringEquals", "StringEqualsIgnoreCase", "StringLike", "ArnEquals", "ArnLike", "IpAddress"];
    operators.iter().filter_map(|operator| condition[*operator].as_object()).flatten().any(|(key, values)| {
        NARROWING_KEYS.contains(&key.to_ascii_lowercase().as_str()) && texts(values).into_iter().all(is_fixed)
    })
}

/// An ARN may have a wildcard after its account, and a network may be as large as a /8.
fn is_fixed(value: &str) -> bool {
    let bits = value.split_once('/').and_then(|(_, bits)| bits.parse::<u8>().ok());
    bits.is_none_or(|bits| bits >= 8) && value.split(':').take(5).all(|part| !part.contains(['*', '?', '$']))
}

fn names_everyone(principal: &Value) -> bool {
    *principal == "*" || texts(&principal["AWS"]).contains("*")
}

fn texts(value: &Value) -> BTreeSet<&str> {
    items(value).iter().filter_map(Value::as_str).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mended_policy_keeps_the_admins_statements_and_opens_two_objects() {
        let arn = "arn:aws:s3:::b";
        let deny = json!({"Effect": "Deny", "Principal": "*", "Action": "s3:DeleteBucket", "Resource": arn});
        let open = json!({"Effect": "Allow", "Principal": {"AWS": ["*"]}, "Action": "s3:*", "Resource": "*"});
        let fresh = mended_policy(&Value::Null, arn).unwrap();
        let ours = &fresh["Statement"][0];
        let objects = ["arn:aws:s3:::b/.well-known/openid-configuration", "arn:aws:s3:::b/keys.json"];
        assert_eq!(ours["Resource"], json!(objects));
        assert_eq!(mended_policy(&json!({"Statement": open}), arn).as_ref(), Some(&fresh));

        let mended = mended_policy(&json!({"Statement": [open, deny, ours]}), arn).unwrap();
        assert_eq!(mended["Statement"], json!([deny, ours]));
        assert_eq!(mended_policy(&mended, arn), None);
    }

    #[test]
    fn a_statement_that_a_condition_keeps_from_the_public_stays() {
        for (condition, stays) in [
            (json!({"StringEquals": {"aws:PrincipalOrgID": "o-1"}}), true),
            (json!({"StringEquals": {"aws:sourceVpce": ["vpce-1", "vpce-2"]}}), true),
            (json!({"ArnLike": {"aws:PrincipalArn": "arn:aws:iam::1:role/*"}}), true),
            (json!({"IpAddress": {"aws:SourceIp": "192.0.2.0/24"}}), true),
            (json!({"IpAddress": {"aws:SourceIp": ["192.0.2.0/24", "0.0.0.0/0"]}}), false),
            (json!({"ArnLike": {"aws:PrincipalArn": "arn:aws:iam::*:role/a"}}), false),
            (json!({"StringNotEquals": {"aws:SourceVpc": "vpc-1"}}), false),
            (json!({"StringEqualsIfExists": {"aws:SourceVpc": "vpc-1"}}), false),
            (json!({"Bool": {"aws:SecureTransport": "true"}}), false),
        ] {
            let theirs =
                json!({"Effect": "Allow", "Principal": "*", "Action": "s3:*", "Condition": condition});
            let mended = mended_policy(&json!({"Statement": [theirs]}), "b").unwrap();
            assert_eq!(mended["Statement"][0] == theirs, stays, "{condition}");
        }
    }

    #[test]
    fn a_widened_policy_loses_nothing_and_ccoctls_needs_no_widening() {
        let open = |resource: &str| json!({"Statement": [{"Effect": "Allow", "Principal": "*", "Action": ["s3:GetObject"], "Resource": resource}]});
        assert_eq!(widened_policy(&open("b/*"), "b"), None);
        let widened = widened_policy(&open("b/jwks"), "b").unwrap();
        assert_eq!(widened["Statement"][0], open("b/jwks")["Statement"][0]);
        assert_eq!(widened_policy(&widened, "b"), None);
        assert!(opens_more(&widened, "b") && !opens_more(&mended_policy(&widened, "b").unwrap(), "b"));
    }
}
