//! `AWSProviderSpec`, and the policy that it stands for.

use std::collections::BTreeMap;

use keyturn_common::api::request::CredentialsRequest;
use keyturn_common::text;
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use crate::failure::{Cause, Result};
use crate::spec::{self, null_as_default};

pub const STATEMENTS: &str = "spec.providerSpec.statementEntries";
const STATEMENT_FIELDS: &[&str] = &["effect", "action", "resource", "policyCondition"];
/// Elements of IAM's own policies that a statement has no field for. The nearest field would mean the opposite.
const UNSUPPORTED: &[&str] = &["NotAction", "NotResource", "Principal", "NotPrincipal", "Sid"];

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
    #[serde(deserialize_with = "as_list")]
    pub action: Vec<String>,
    pub resource: OneOrMany,
    #[serde(rename(deserialize = "policyCondition"), deserialize_with = "null_as_default")]
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub condition: BTreeMap<String, BTreeMap<String, Value>>,
}

/// Goes into the policy in the form in which it was written.
#[derive(Debug, Deserialize, Serialize)]
#[serde(untagged, expecting = "expected a string or a list of strings")]
pub enum OneOrMany {
    One(String),
    Many(Vec<String>),
}

impl Default for OneOrMany {
    fn default() -> Self {
        Self::One(String::new())
    }
}

impl OneOrMany {
    pub fn all(&self) -> &[String] {
        match self {
            Self::One(one) => std::slice::from_ref(one),
            Self::Many(many) => many,
        }
    }
}

fn as_list<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    Ok(Option::<OneOrMany>::deserialize(from)?.map_or_else(Vec::new, |found| found.all().to_vec()))
}

impl Spec {
    pub fn of(request: &CredentialsRequest) -> Result<Self> {
        spec::parse(request)
    }

    /// Refuses a spec that [`Self::of`] cannot read, or of which it would leave something out.
    pub fn check(request: &CredentialsRequest) -> Result<()> {
        #[derive(Deserialize)]
        struct Fields {
            #[serde(rename = "statementEntries")]
            statements: Option<Vec<BTreeMap<String, IgnoredAny>>>,
        }
        spec::refuse_unknown(request, &["statementEntries", "stsIAMRoleARN"])?;
        for (index, fields) in spec::parse::<Fields>(request)?.statements.iter().flatten().enumerate() {
            let path = format!("{STATEMENTS}[{index}]");
            if let Some(field) = fields.keys().find(|field| is_unsupported(field)) {
                let (field, known) = (text::bounded(field, 100), STATEMENT_FIELDS.join(", "));
                return Err(Cause::Invalid
                    .because(format!("{path}.{field} is not supported; a statement has only {known}")));
            }
            spec::refuse_unknown_at(&path, fields.keys(), STATEMENT_FIELDS)?;
        }
        Self::of(request).map(drop)
    }

    /// Names the faults for which AWS says only that the policy has a syntax error. They matter only to what we make.
    pub fn check_statements(&self) -> Result<()> {
        let is_blank = |list: &[String]| list.iter().all(String::is_empty);
        for (index, statement) in self.statements.iter().enumerate() {
            let problem = match statement {
                Statement { effect, .. } if effect != "Allow" && effect != "Deny" => {
                    "effect must be Allow or Deny"
                }
                Statement { action, .. } if is_blank(action) => "action is missing",
                Statement { resource, .. } if is_blank(resource.all()) => "resource is missing",
                _ => continue,
            };
            return Err(Cause::Invalid.because(format!("{STATEMENTS}[{index}].{problem}")));
        }
        Ok(())
    }

    /// Byte for byte the Go operator's document, so that it sees no drift after a hand-back.
    pub fn policy(&self, user_arn: &str) -> String {
        let own = Statement {
            effect: "Allow".into(),
            action: vec!["iam:GetUser".into()],
            resource: OneOrMany::One(user_arn.into()),
            ..Default::default()
        };
        document(self.statements.iter().chain([&own]).collect())
    }

    /// `None` if there is no statement, since IAM takes no empty policy.
    pub fn role_policy(&self) -> Option<String> {
        (!self.statements.is_empty()).then(|| document(self.statements.iter().collect()))
    }
}

fn document(statements: Vec<&Statement>) -> String {
    let statements = serde_json::to_string(&statements).unwrap_or_default();
    let mut document = format!(r#"{{"Version":"2012-10-17","Statement":{statements}}}"#);
    for special in ['<', '>', '&', '\u{2028}', '\u{2029}'] {
        document = document.replace(special, &format!("\\u{:04x}", special as u32));
    }
    document
}

fn is_unsupported(field: &str) -> bool {
    let letters = field.replace(['_', '-'], "");
    UNSUPPORTED.iter().any(|element| element.eq_ignore_ascii_case(letters.trim_end_matches('s')))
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
    fn action_and_resource_may_each_be_one_string_or_a_list() {
        let document =
            policy(json!([{"effect": "Allow", "action": "s3:GetObject", "resource": ["a", "b"]}])).unwrap();
        assert!(
            document.contains(r#"{"Effect":"Allow","Action":["s3:GetObject"],"Resource":["a","b"]}"#),
            "{document}"
        );
    }

    #[test]
    fn a_field_that_is_misspelt_unsupported_or_of_the_wrong_type_is_named() {
        let refusal = |spec| Spec::check(&request_with(spec)).unwrap_err().message;
        for (statement, expected) in [
            (json!({"condition": {}}), ".condition is not a known field; did you mean policyCondition?"),
            (json!({"Effect": "Deny"}), ".Effect is not a known field; did you mean effect?"),
            (json!({"policyCondition": null, "StringEquals": {}}), ".StringEquals is not a known field"),
            (json!({"notResource": "*"}), ".notResource is not supported; a statement has only effect, "),
            (json!({"not_actions": []}), ".not_actions is not supported"),
            (json!({"action": 7}), ".action: expected a string or a list of strings"),
            (json!({"resource": [["*"]]}), ".resource: expected a string or a list of strings"),
            (json!({"policyCondition": {"Bool": null}}), ".policyCondition.Bool: invalid type"),
            (json!(["Allow", ["s3:*"], "*"]), ": invalid type"),
        ] {
            let message = refusal(json!({"statementEntries": [{}, statement]}));
            assert!(message.starts_with(&format!("{STATEMENTS}[1]{expected}")), "{message}");
        }
        assert!(refusal(json!({"stsIamRoleArn": "arn"})).ends_with("did you mean stsIAMRoleARN?"));
        assert!(
            refusal(json!({"policyCondition": {}})).starts_with("spec.providerSpec.policyCondition is not")
        );
    }

    #[test]
    fn a_statement_that_aws_would_call_a_syntax_error_is_named() {
        for (statement, expected) in [
            (
                json!({"effect": "allow", "action": "s3:*", "resource": "*"}),
                "[0].effect must be Allow or Deny",
            ),
            (json!({"effect": "Deny", "action": [], "resource": "*"}), "[0].action is missing"),
            (json!({"effect": "Allow", "action": "s3:*"}), "[0].resource is missing"),
        ] {
            let spec = Spec::of(&request_with(json!({"statementEntries": [statement]}))).unwrap();
            assert_eq!(spec.check_statements().unwrap_err().message, format!("{STATEMENTS}{expected}"));
        }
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
        fn a_condition_is_in_the_policy_or_the_spec_is_refused(field in "(policy|Policy|_| )?(c|C)ondit(io|oi)ns?|policyCondition") {
            let entries = json!([{"effect": "Allow", "action": "s3:*", "resource": "*", field: {"Bool": {"k": true}}}]);
            let is_accepted = Spec::check(&request_with(json!({"statementEntries": entries}))).is_ok();
            prop_assert_eq!(is_accepted, policy(entries).unwrap().contains(r#""Condition":{"Bool":{"k":true}}"#));
        }

        #[test]
        fn user_text_stays_text_in_the_policy(text in r#"["\\{}\[\],:<&\nau\u{2028}]{0,24}|\PC{0,12}"#) {
            let document = policy(json!([{"effect": text, "action": [text], "resource": text}])).unwrap();
            let document: Value = serde_json::from_str(&document).unwrap();
            prop_assert_eq!(&document["Statement"][0], &json!({"Effect": text, "Action": [text], "Resource": text}));
            prop_assert_eq!(document["Statement"].as_array().unwrap().len(), 2);
        }
    }
}
