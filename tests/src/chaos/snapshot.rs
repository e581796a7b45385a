//! The state of a lane, without the names, keys and times that differ between runs.

use std::collections::BTreeMap;
use std::ops::Index;

use serde_json::Value;

/// Facts by name, so that a difference can be shown alone.
#[derive(Clone, Debug, Default)]
pub struct Snapshot(BTreeMap<&'static str, Value>);

impl Snapshot {
    pub fn with(mut self, facts: impl IntoIterator<Item = (&'static str, Value)>) -> Self {
        self.0.extend(facts);
        self
    }

    /// The facts of `wanted` that it lacks, in words.
    pub fn difference(&self, wanted: &Self) -> Option<String> {
        let differing = wanted.0.iter().filter(|(name, value)| self[name] != **value);
        let lines: Vec<String> =
            differing.map(|(name, value)| format!("{name}: {} for {value}", self[name])).collect();
        (!lines.is_empty()).then(|| lines.join("; "))
    }
}

impl Index<&str> for Snapshot {
    type Output = Value;

    fn index(&self, name: &str) -> &Value {
        self.0.get(name).unwrap_or(&Value::Null)
    }
}
