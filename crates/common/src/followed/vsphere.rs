//! The Secrets that the configuration of vSphere's cloud controller manager names.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::references::{Source, SourceKind};

/// The most sources that one list may name, be it an annotation or a configuration.
pub const MAX_RESTART_ON: usize = 100;
/// The Secret that the vSphere chart's configuration names.
pub const VSPHERE_DEFAULT_SECRET: &str = "vsphere-cloud-secret";
/// Any tenant can write a ConfigMap. This counts every alias expanded.
const MOST_VALUES: usize = 20_000;

#[derive(Default, Deserialize)]
struct Config {
    global: Option<Section>,
    vcenter: Option<BTreeMap<String, Option<Section>>>,
    nsxt: Option<Section>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Section {
    secret_name: Option<String>,
    secret_namespace: Option<String>,
}

/// Reads the YAML form or the INI form. `None` if the text has a `secretName` and is neither. Any other text names none.
pub fn secrets_in_vsphere_config(text: &str, default_namespace: &str) -> Option<Vec<Source>> {
    // Every ConfigMap that is followed comes here, and few are worth parsing.
    let sections = match text.contains("secretName") {
        true => from_yaml(text)
            .or_else(|| Some(from_ini(text)).filter(|all| all.iter().any(|it| it.secret_name.is_some())))?,
        false => from_ini(text),
    };
    let namespace = |section: &'_ Section| section.secret_namespace.clone().filter(|name| !name.is_empty());
    let fallback = sections.iter().find_map(namespace).unwrap_or_else(|| default_namespace.to_owned());
    let source = |section: &Section| {
        let namespace = namespace(section).unwrap_or_else(|| fallback.clone());
        Source::checked(SourceKind::Secret, &namespace, section.secret_name.as_deref()?)
    };
    Some(sections.iter().filter_map(source).take(MAX_RESTART_ON).collect())
}

fn from_yaml(text: &str) -> Option<Vec<Section>> {
    let mut options = serde_saphyr::options! {
        with_snippet: false,
        duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins,
        budget: serde_saphyr::budget! { max_depth: 16, max_nodes: MOST_VALUES, max_total_scalar_bytes: 2 << 20 },
    };
    options.alias_limits.max_total_replayed_events = MOST_VALUES;
    let Config { global, vcenter, nsxt } =
        serde_saphyr::from_multiple_with_options(text, options).ok()?.into_iter().next()?;
    let vcenters = vcenter.into_iter().flat_map(BTreeMap::into_values).flatten();
    Some(global.into_iter().chain(vcenters).chain(nsxt).collect())
}

fn from_ini(text: &str) -> Vec<Section> {
    let mut sections = vec![Section::default()];
    for line in text.lines().map(|line| line.split(['#', ';']).next().unwrap_or_default().trim()) {
        if line.starts_with('[') {
            sections.push(Section::default());
        } else if let (Some((key, value)), Some(section)) = (line.split_once('='), sections.last_mut()) {
            let value = || Some(value.trim().trim_matches(['"', '\'']).to_owned());
            match key.trim().to_ascii_lowercase().as_str() {
                "secret-name" => section.secret_name = value(),
                "secret-namespace" => section.secret_namespace = value(),
                _ => {}
            }
        }
    }
    sections
}
