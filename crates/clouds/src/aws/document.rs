//! A policy as IAM gives it back, and whether that means the same as what was put.

use serde_json::Value;

/// IAM gives a policy back URL-encoded.
pub fn read(stored: &str) -> Option<Value> {
    serde_json::from_str(&percent_encoding::percent_decode_str(stored).decode_utf8_lossy()).ok()
}

pub fn is_stored_as(document: &str, stored: &str) -> bool {
    let document = serde_json::from_str::<Value>(document).ok();
    document
        .zip(read(stored))
        .is_some_and(|(document, stored)| document == stored || is_same(&document, &stored))
}

/// To IAM a list has no order, a list of one is the bare value, and a number or a boolean is its text.
pub fn is_same(one: &Value, other: &Value) -> bool {
    match (one, other) {
        (Value::Object(one), Value::Object(other)) => {
            one.len() == other.len()
                && one.iter().all(|(key, value)| other.get(key).is_some_and(|it| is_same(value, it)))
        }
        (Value::Array(_), _) | (_, Value::Array(_)) => is_within(one, other) && is_within(other, one),
        (Value::String(text), bare @ (Value::Bool(_) | Value::Number(_)))
        | (bare @ (Value::Bool(_) | Value::Number(_)), Value::String(text)) => {
            serde_json::from_str::<Value>(text).is_ok_and(|it| it == *bare)
        }
        _ => one == other,
    }
}

fn is_within(some: &Value, all: &Value) -> bool {
    items(some).iter().all(|item| items(all).iter().any(|it| is_same(item, it)))
}

/// A policy may give one item in place of a list.
pub fn items(value: &Value) -> &[Value] {
    match value {
        Value::Null => &[],
        Value::Array(items) => items,
        one => std::slice::from_ref(one),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn another_spelling_of_a_policy_is_no_drift_and_another_meaning_is() {
        let ours = json!({"Statement": [{"aud": ["a"], "sub": ["b", "c"]}]});
        assert!(is_same(&ours, &json!({"Statement": {"sub": ["c", "b"], "aud": "a"}})));
        for statements in [
            json!([{"sub": ["b", "c"]}]),
            json!([{"aud": "a", "sub": "b"}]),
            json!([{"aud": "a", "sub": ["b", "c", "d"]}]),
            json!([{"aud": "a", "sub": ["b", "c"]}, {"aud": "a"}]),
            json!([]),
        ] {
            assert!(!is_same(&ours, &json!({"Statement": statements})), "{statements}");
        }
    }

    #[test]
    fn a_policy_that_comes_back_encoded_and_respelt_is_no_drift() {
        let put = r#"{"Resource":["a+b c/100%"],"Bool":true,"Max":10}"#;
        let stored = "%7B%22Max%22%3A%2210%22%2C%0A%22Bool%22%3A%22true%22%2C%22Resource%22%3A%22a%2Bb%20c%2F100%25%22%7D";
        assert!(is_stored_as(put, stored));
        for other in [stored.replace("true", "false"), stored.replace("%2B", "%20"), String::new()] {
            assert!(!is_stored_as(put, &other), "{other}");
        }
    }
}
