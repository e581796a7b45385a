//! The two documents, and the bucket policy that makes them public and nothing else.

use std::collections::BTreeSet;

use keyturn_rules::issuer::Jwk;
use serde_json::{Value, json};

pub const DISCOVERY: &str = ".well-known/openid-configuration";
/// The name that ccoctl gives it.
pub const KEYS: &str = "keys.json";
const STATEMENT: &str = "KeyturnIssuerDocuments";

pub fn below(issuer: &str, name: &str) -> String {
    format!("{}/{name}", issuer.trim_end_matches('/'))
}

pub fn discovery(issuer: &str, keys: &[Jwk]) -> Value {
    let algorithms: BTreeSet<_> =
        keys.iter().map(|key| key.member("alg")).filter(|it| !it.is_empty()).collect();
    json!({
        "issuer": issuer,
        "jwks_uri": below(issuer, KEYS),
        "response_types_supported": ["id_token"],
        "subject_types_supported": ["public"],
        "id_token_signing_alg_values_supported": algorithms,
        "claims_supported": ["aud", "exp", "iat", "iss", "sub"],
    })
}

/// The policy that the bucket should have in place of `old`, if that will not do. Of the admin's statements, only
/// those go that grant something to everyone.
pub fn mended_policy(old: &Value, bucket_arn: &str) -> Option<Value> {
    let objects = [DISCOVERY, KEYS].map(|name| format!("{bucket_arn}/{name}"));
    let is_ours = |statement: &Value| {
        statement["Effect"] == "Allow"
            && names_everyone(&statement["Principal"])
            && statement["Condition"].is_null()
            && texts(&statement["Action"]) == BTreeSet::from(["s3:GetObject"])
            && texts(&statement["Resource"]) == objects.iter().map(String::as_str).collect::<BTreeSet<_>>()
    };
    let (public, mut kept): (Vec<&Value>, Vec<&Value>) =
        items(&old["Statement"]).iter().partition(|it| is_public(it) || it["Sid"] == STATEMENT);
    if matches!(public[..], [only] if is_ours(only)) {
        return None;
    }
    let ours = json!({
        "Sid": STATEMENT, "Effect": "Allow", "Principal": "*", "Action": "s3:GetObject", "Resource": objects,
    });
    kept.push(&ours);
    Some(json!({"Version": "2012-10-17", "Statement": kept}))
}

fn is_public(statement: &Value) -> bool {
    statement["Effect"] == "Allow"
        && (names_everyone(&statement["Principal"]) || !statement["NotPrincipal"].is_null())
}

fn names_everyone(principal: &Value) -> bool {
    *principal == "*" || texts(&principal["AWS"]).contains("*")
}

/// A policy may give one item in place of a list.
fn items(value: &Value) -> &[Value] {
    match value {
        Value::Null => &[],
        Value::Array(items) => items,
        one => std::slice::from_ref(one),
    }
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
}
