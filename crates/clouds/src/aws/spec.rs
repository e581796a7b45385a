//! `AWSProviderSpec`, and the policy that it stands for.

use std::collections::BTreeMap;

use keyturn_common::api::request::CredentialsRequest;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::failure::Result;
use crate::spec::{self, null_as_default};

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Spec {
    #[serde(rename = "statementEntries", deserialize_with = "null_as_default")]
    pub statements: Vec<Statement>,
    #[serde(rename = "stsIAMRoleARN", deserialize_with = "null_as_default")]
    pub role_arn: String,
}

#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all(serialize = "PascalCase"))]
pub struct Statement {
    pub effect: String,
    #[serde(deserialize_with = "null_as_default")]
    pub action: Vec<String>,
    pub resource: String,
    #[serde(rename(deserialize = "policyCondition"), deserialize_with = "null_as_default")]
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub condition: BTreeMap<String, BTreeMap<String, Value>>,
}

impl Spec {
    pub fn of(request: &CredentialsRequest) -> Result<Self> {
        spec::parse(request)
    }

    /// Byte for byte the Go operator's document, so that it sees no drift after a hand-back.
    pub fn policy(&self, user_arn: &str) -> String {
        let own = Statement {
            effect: "Allow".into(),
            action: vec!["iam:GetUser".into()],
            resource: user_arn.into(),
            ..Default::default()
        };
        let statements: Vec<&Statement> = self.statements.iter().chain([&own]).collect();
        let statements = serde_json::to_string(&statements).unwrap_or_default();
        let mut document = format!(r#"{{"Version":"2012-10-17","Statement":{statements}}}"#);
        for special in ['<', '>', '&', '\u{2028}', '\u{2029}'] {
            document = document.replace(special, &format!("\\u{:04x}", special as u32));
        }
        document
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;
    use crate::fixtures::request_with;

    fn policy(entries: Value) -> Result<String> {
        Spec::of(&request_with(json!({"statementEntries": entries})))
            .map(|spec| spec.policy("arn:aws:iam::1:user/u"))
    }

    #[test]
    fn the_policy_has_the_go_operators_order_and_escapes() {
        let condition = json!({"StringLike": {"z": "<&>", "a": ["x"]}, "Bool": {"k": true}});
        let document = policy(
            json!([{"resource": "*", "policyCondition": condition, "action": ["s3:*"], "effect": "Deny"}]),
        );
        let expected = concat!(
            r#"{"Version":"2012-10-17","Statement":[{"Effect":"Deny","Action":["s3:*"],"Resource":"*","#,
            r#""Condition":{"Bool":{"k":true},"StringLike":{"a":["x"],"z":"\u003c\u0026\u003e"}}},"#,
            r#"{"Effect":"Allow","Action":["iam:GetUser"],"Resource":"arn:aws:iam::1:user/u"}]}"#,
        );
        assert_eq!(document.as_deref(), Ok(expected));
    }

    #[test]
    fn a_field_of_the_wrong_type_is_named() {
        let message = policy(json!([{"action": "s3:*"}])).unwrap_err().message;
        assert!(
            message.starts_with("spec.providerSpec.statementEntries[0].action: invalid type"),
            "{message}"
        );
    }

    #[test]
    fn a_spec_past_the_limits_is_refused() {
        let deep = (0..200).fold(json!(1), |inner, _| json!([inner]));
        let nested = policy(json!([{"policyCondition": {"a": {"b": deep}}}])).unwrap_err();
        let large = policy(json!([{"resource": "x".repeat(300_000)}])).unwrap_err();
        assert!(nested.message.contains("recursion limit") && large.message.contains("256 KiB"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn user_text_stays_text_in_the_policy(text in r#"["\\{}\[\],:<&\nau\u{2028}]{0,24}|\PC{0,12}"#) {
            let document = policy(json!([{"effect": text, "action": [text], "resource": text}])).unwrap();
            let document: Value = serde_json::from_str(&document).unwrap();
            prop_assert_eq!(&document["Statement"][0], &json!({"Effect": text, "Action": [text], "Resource": text}));
            prop_assert_eq!(document["Statement"].as_array().unwrap().len(), 2);
        }
    }
}
