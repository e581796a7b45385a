//! Which workloads `ccm-restarter` follows without a flag, and which sources they read through the API.
//!
//! The restarter and the wait of a rotation both ask here, so they agree on who holds a credential.

mod ccm;
mod workload;

pub use self::ccm::{MAX_RESTART_ON, VSPHERE_DEFAULT_SECRET, secrets_in_vsphere_config};
pub use self::workload::{Workload, WorkloadKind};
use crate::references::Source;

/// `"true"` opts a workload in and `"false"` opts it out.
pub const RESTART: &str = "keyturn.dev/restart";
/// The sources that a workload reads through the API. Naming any opts it in.
pub const RESTART_ON: &str = "keyturn.dev/restart-on";

/// What a workload says about itself, and what is known about its kind of program.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Following {
    /// `None` if the workload is no CCM and has neither opted in nor out.
    pub followed: Option<bool>,
    /// Sources read through the API, in any namespace.
    pub api_sources: Vec<Source>,
    /// ConfigMaps whose text names more such sources: see [`secrets_in_vsphere_config`].
    pub vsphere_configs: Vec<Source>,
    /// One sentence for each annotation or entry that was not understood.
    pub problems: Vec<String>,
}

/// Reads a workload's labels, annotations and pod template.
pub fn following(workload: &Workload) -> Following {
    let meta = &workload.metadata;
    let mut found = Following::default();
    if let Some(list) = meta.annotation(RESTART_ON) {
        (found.api_sources, found.problems) = restart_on(list, workload.namespace());
        found.followed = Some(true);
    }
    if ccm::is_known(workload) {
        found.followed = Some(true);
    }
    match meta.annotation(RESTART) {
        None => {}
        Some("true") => found.followed = Some(true),
        Some("false") => found.followed = Some(false),
        Some(other) => found.problems.push(format!(
            "Annotation {RESTART} is {}, which is ignored: use \"true\" or \"false\"",
            quoted(other)
        )),
    }
    found.api_sources.extend(ccm::api_secrets(workload));
    found.vsphere_configs = ccm::vsphere_configs(workload);
    found
}

/// A user's text, escaped and cut short enough for a message.
pub fn quoted(text: &str) -> String {
    format!("{:?}", text.chars().take(100).collect::<String>())
}

fn restart_on(list: &str, home: &str) -> (Vec<Source>, Vec<String>) {
    let (mut sources, mut problems) = (Vec::new(), Vec::new());
    let mut entries = list.split(',').map(str::trim).filter(|entry| !entry.is_empty());
    for entry in entries.by_ref().take(MAX_RESTART_ON) {
        match Source::parse(entry, home) {
            Some(source) => sources.push(source),
            None => problems.push(format!(
                "Annotation {RESTART_ON} has the entry {}, which is ignored: \
                 use secret/NAME, configmap/NAME or KIND/NAMESPACE/NAME",
                quoted(entry)
            )),
        }
    }
    if entries.next().is_some() {
        problems.push(format!(
            "Annotation {RESTART_ON} has more than {MAX_RESTART_ON} entries: the rest are ignored"
        ));
    }
    (sources, problems)
}

#[cfg(test)]
mod tests;
