//! Stakater Reloader's annotations, as `--reloader` reads them.

use std::collections::{BTreeMap, BTreeSet};

use keyturn_common::followed::{Workload, read_list};
use keyturn_common::names::bad_switch;
use keyturn_common::references::{Source, SourceKind};
use keyturn_common::{key, text};
use regex_lite::{Regex, RegexBuilder};

const DOMAIN: &str = "reloader.stakater.com";
/// Those that are read from a workload.
const READ: [&str; 8] = [
    "reloader.stakater.com/auto",
    "reloader.stakater.com/search",
    "secret.reloader.stakater.com/auto",
    "secret.reloader.stakater.com/reload",
    "secrets.exclude.reloader.stakater.com/reload",
    "configmap.reloader.stakater.com/auto",
    "configmap.reloader.stakater.com/reload",
    "configmaps.exclude.reloader.stakater.com/reload",
];
/// Those that Reloader has written.
const WRITTEN: [&str; 2] =
    ["reloader.stakater.com/last-reloaded-from", "deployment.reloader.stakater.com/paused-at"];
const MOST_UNSUPPORTED: usize = 10;
/// Far above what a pattern for names needs, and low enough that none can use up our memory.
const MAX_COMPILED_BYTES: usize = 32 << 10;

/// Reloader's annotations on a source.
#[derive(Clone, Debug, Default)]
pub struct Marks {
    pub ignored: bool,
    pub matched: bool,
    pub problems: Vec<String>,
}

impl Marks {
    pub fn of(annotations: &BTreeMap<String, String>) -> Self {
        let mut problems = Vec::new();
        let [ignored, matched] = ["ignore", "match"].map(|mark| {
            let name = format!("{DOMAIN}/{mark}");
            is_on(&name, annotations.get(&name).map(String::as_str), &mut problems)
        });
        Self { ignored, matched, problems }
    }
}

fn is_on(name: &str, typed: Option<&str>, problems: &mut Vec<String>) -> bool {
    let Some(typed) = typed.filter(|typed| !typed.is_empty()) else { return false };
    text::switch(typed).unwrap_or_else(|| {
        problems.push(bad_switch(name, typed));
        false
    })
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
        let mut is_on = |name: String| is_on(&name, value(&name), &mut problems);
        let mut rules = Self { search: is_on(format!("{DOMAIN}/search")), ..Self::default() };
        let auto = is_on(format!("{DOMAIN}/auto"));
        let namespace = workload.namespace();
        for kind in SourceKind::ALL {
            if is_on(format!("{kind}.{DOMAIN}/auto")) || auto {
                rules.auto.push(kind);
            }
            let exclude = format!("{kind}s.exclude.{DOMAIN}/reload");
            let ignored = read_list(&exclude, value(&exclude).unwrap_or_default(), |name| {
                let source = Source::checked(kind, namespace, name);
                rules.excluded.push(source.ok_or_else(|| format!("use the name of a {kind}"))?);
                Ok(())
            });
            rules.problems.extend(ignored);
            let reload = format!("{kind}.{DOMAIN}/reload");
            let list = value(&reload).unwrap_or_default();
            let ignored = read_list(&reload, list, |entry| rules.add(kind, namespace, entry));
            rules.problems.extend(ignored);
        }
        rules.problems.extend(problems.into_iter().chain(unsupported(workload)));
        rules
    }

    fn add(&mut self, kind: SourceKind, namespace: &str, entry: &str) -> Result<(), String> {
        if key::is_subdomain(entry) {
            self.named.push(Source::new(kind, namespace, entry));
        } else if !key::is_subdomain(&entry.replace('.', "a"))
            && !entry.contains(|c| r"*+?|()[]{}\^$".contains(c))
        {
            return Err("no object can have that name; separate names with commas".into());
        } else {
            let compile = |text: &str| {
                RegexBuilder::new(text)
                    .size_limit(MAX_COMPILED_BYTES)
                    .build()
                    .map_err(|error| error.to_string())
            };
            // By itself first, or a stray parenthesis would reach past the anchors.
            let regex = compile(entry).and_then(|_| compile(&format!("^(?:{entry})$")))?;
            self.patterns.push(Pattern { kind, namespace: namespace.into(), regex });
        }
        Ok(())
    }
}

/// One sentence for each annotation of Reloader's domain that is not read here.
fn unsupported(workload: &Workload) -> impl Iterator<Item = String> {
    let both = [&workload.metadata, &workload.spec.template.metadata];
    let is_unread =
        |name: &&String| name.contains(DOMAIN) && !READ.iter().chain(&WRITTEN).any(|known| known == name);
    let names: BTreeSet<_> =
        both.into_iter().flat_map(|meta| meta.annotations().keys()).filter(is_unread).collect();
    names.into_iter().take(MOST_UNSUPPORTED).map(|name| {
        // The domain is most of each name, and would make all of them look alike.
        let short = READ.map(|known| known.replace(DOMAIN, ""));
        let nearest = text::nearest(&name.replace(DOMAIN, ""), short.iter().map(String::as_str));
        let meant = READ.iter().zip(&short).find(|(_, short)| Some(short.as_str()) == nearest);
        let hint = meant.map(|(known, _)| format!("; did you mean {known}?")).unwrap_or_default();
        format!("Annotation {name} is not supported and has no effect{hint}")
    })
}
