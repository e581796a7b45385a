//! The issuer's gauges. Only the replica that keeps the issuer has them.

use std::sync::LazyLock;

use keyturn_common::metrics::{self, IntGaugeVec, NO_LABELS};
use keyturn_rules::issuer::Record;

static ALL: LazyLock<[IntGaugeVec; 3]> = LazyLock::new(|| {
    [
        ("keyturn_issuer_stale", "1 if the cloud may refuse the cluster's tokens, else 0."),
        ("keyturn_issuer_keys", "Signing keys of the issuer, with the former ones that are still kept."),
        ("keyturn_issuer_silent_api_servers", "API servers that name no signing key."),
    ]
    .map(|(name, help)| metrics::gauge(name, help, &[]))
});

/// They are exported until this is dropped.
pub struct Gauges;

impl Gauges {
    pub fn show(&self, record: &Record) {
        let values = [usize::from(record.problem().is_some()), record.keys.len(), record.silent.len()];
        for (gauge, value) in ALL.iter().zip(values) {
            gauge.with_label_values(NO_LABELS).set(value as i64);
        }
    }

    /// For a fault that cannot be recorded.
    pub fn show_stale(&self) {
        ALL[0].with_label_values(NO_LABELS).set(1);
    }
}

impl Drop for Gauges {
    fn drop(&mut self) {
        ALL.iter().for_each(IntGaugeVec::reset);
    }
}
