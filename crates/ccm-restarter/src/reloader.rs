//! Stakater Reloader's annotations, as `--reloader` reads them.

use std::collections::BTreeMap;

use keyturn_common::followed::{Workload, bad_switch, read_list};
use keyturn_common::key;
use keyturn_common::references::{Source, SourceKind};
use regex_lite::{Regex, RegexBuilder};

const DOMAIN: &str = "reloader.stakater.com";
/// Far above what a pattern for names needs, and low enough that none can use up our memory.
const MAX_COMPILED_BYTES: usize = 32 << 10;

/// Reloader's annotations on a source.
#[derive(Clone, Copy, Debug, Default)]
pub struct Marks {
    pub ignored: bool,
    pub matched: bool,
}

impl Marks {
    pub fn of(annotations: &BTreeMap<String, String>) -> Self {
        let is_set = |name| annotations.get(&format!("{DOMAIN}/{name}")).is_some_and(|value| value == "true");
        Self { ignored: is_set("ignore"), matched: is_set("match") }
    }
}

/// The sources of one kind and namespace whose whole name a regular expression matches.
#[derive(Clone, Debug)]
pub struct Pattern {
    pub kind: SourceKind,
    pub namespace: String,
    regex: Regex,
}

impl Pattern {
    pub fn matches(&self, source: &Source) -> bool {
        source.kind == self.kind && source.namespace == self.namespace && self.regex.is_match(&source.name)
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        (self.kind, &self.namespace, self.regex.as_str())
            == (other.kind, &other.namespace, other.regex.as_str())
    }
}

/// Reloader's annotations on a workload.
#[derive(Debug, Default)]
pub struct Rules {
    /// The kinds of which every consumed source is followed.
    pub auto: Vec<SourceKind>,
    /// Consumed sources are followed if they are marked to match.
    pub search: bool,
    pub named: Vec<Source>,
    pub patterns: Vec<Pattern>,
    pub excluded: Vec<Source>,
    pub problems: Vec<String>,
}

impl Rules {
    pub fn of(workload: &Workload) -> Self {
        let value = |name: &str| workload.metadata.annotation(name).or(workload.template_annotation(name));
        let mut problems = Vec::new();
        let mut is_on = |name: String| match value(&name).map(str::to_ascii_lowercase).as_deref() {
            Some("true" | "t" | "1") => true,
            None | Some("false" | "f" | "0" | "") => false,
            Some(other) => {
                problems.push(bad_switch(&name, other));
                false
            }
        };
        let mut rules = Self { search: is_on(format!("{DOMAIN}/search")), ..Self::default() };
        let auto = is_on(format!("{DOMAIN}/auto"));
        let namespace = workload.namespace();
        for kind in SourceKind::ALL {
            if is_on(format!("{kind}.{DOMAIN}/auto")) || auto {
                rules.auto.push(kind);
            }
            let excluded = value(&format!("{kind}s.exclude.{DOMAIN}/reload")).unwrap_or_default();
            let names = excluded.split(',').map(str::trim).filter(|name| !name.is_empty());
            rules.excluded.extend(names.map(|name| Source::new(kind, namespace, name)));
            let reload = format!("{kind}.{DOMAIN}/reload");
            let list = value(&reload).unwrap_or_default();
            let ignored = read_list(&reload, list, |entry| rules.add(kind, namespace, entry));
            rules.problems.extend(ignored);
        }
        rules.problems.extend(problems);
        rules
    }

    fn add(&mut self, kind: SourceKind, namespace: &str, entry: &str) -> Result<(), String> {
        if key::is_subdomain(entry) {
            self.named.push(Source::new(kind, namespace, entry));
        } else {
            let regex = RegexBuilder::new(&format!("^(?:{entry})$")).size_limit(MAX_COMPILED_BYTES).build();
            let regex = regex.map_err(|error| error.to_string())?;
            self.patterns.push(Pattern { kind, namespace: namespace.into(), regex });
        }
        Ok(())
    }
}
