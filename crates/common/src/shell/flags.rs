//! The flags that all three binaries share.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;
use clap::error::ErrorKind;
use clap::{Args, Parser, ValueEnum};

use crate::holders::KUBELET_LAG;
use crate::homes::{BESIDE_NAMESPACE, GO_NAMESPACE};
use crate::lease::Timings;
use crate::mode::{self, Mode};
use crate::{duration, key};

pub const DEFAULT_NAMESPACE: &str = GO_NAMESPACE;

#[derive(Clone, Debug, Args)]
pub struct Flags {
    /// Path of a kubeconfig [default: KUBECONFIG, else the pod's service account]
    #[arg(long, env = "KEYTURN_KUBECONFIG", global = true)]
    pub kubeconfig: Option<PathBuf>,
    /// Home of Leases and state [default: POD_NAMESPACE, else openshift-cloud-credential-operator, or keyturn with --beside]
    #[arg(long, env = "KEYTURN_NAMESPACE", global = true, value_parser = parse_label)]
    namespace: Option<String>,
    /// Run beside OpenShift's cloud-credential-operator, and work only while that is in mode Manual
    #[arg(long, env = "KEYTURN_BESIDE", global = true)]
    pub beside: bool,
    /// Mint, Passthrough or Federate, where CloudCredential names no mode and with --beside [default: what the root allows]
    #[arg(long, env = "KEYTURN_CREDENTIALS_MODE", value_name = "MODE", value_parser = mode::parse_flag)]
    pub(super) credentials_mode: Option<Mode>,
    /// Where /metrics, /healthz and /readyz are served [default: loopback, a port for each binary]
    #[arg(long, env = "KEYTURN_METRICS_ADDR", value_name = "HOST:PORT", value_parser = parse_address)]
    pub(super) metrics_addr: Option<SocketAddr>,
    /// Serve /metrics here instead, over TLS and to authorised bearer tokens only
    #[arg(long, env = "KEYTURN_METRICS_TLS_ADDR", value_name = "HOST:PORT", value_parser = parse_address)]
    pub(super) metrics_tls_addr: Option<SocketAddr>,
    /// PEM certificate chain for --metrics-tls-addr, reloaded when it changes
    #[arg(long, env = "KEYTURN_TLS_CERT_FILE", value_name = "FILE")]
    pub(super) tls_cert_file: Option<PathBuf>,
    /// PEM private key for --metrics-tls-addr
    #[arg(long, env = "KEYTURN_TLS_KEY_FILE", value_name = "FILE")]
    pub(super) tls_key_file: Option<PathBuf>,
    /// Oldest TLS version for --metrics-tls-addr [default: from APIServer cluster, else 1.2]
    #[arg(long, env = "KEYTURN_TLS_MIN_VERSION")]
    pub(super) tls_min_version: Option<TlsVersion>,
    #[command(flatten)]
    pub(super) timings: Timings,

    /// How long a kubelet may still give new pods a Secret's old value; set the same for all controllers
    #[arg(long, env = "KEYTURN_KUBELET_LAG", default_value = KUBELET_LAG, value_parser = duration::parse)]
    pub(super) kubelet_lag: Duration,
    /// error, warn, info, debug or trace; CloudCredential can raise it
    #[arg(long, env = "KEYTURN_LOG_LEVEL", default_value = "info")]
    pub(super) log_level: tracing::Level,
    /// The form of log lines
    #[arg(long, env = "KEYTURN_LOG_FORMAT", default_value = "text")]
    pub(super) log_format: LogFormat,
    /// The version that this process reports, in place of its own and the cluster's
    #[arg(long, env = "RELEASE_VERSION", hide = true)]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    pub(super) release_version: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(super) enum LogFormat {
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(super) enum TlsVersion {
    #[value(name = "1.2", alias = "VersionTLS12")]
    V12,
    #[value(name = "1.3", alias = "VersionTLS13")]
    V13,
}

impl Flags {
    pub fn namespace(&self) -> String {
        let of_pod = std::env::var("POD_NAMESPACE").ok().filter(|name| !name.is_empty());
        let usual = if self.beside { BESIDE_NAMESPACE } else { DEFAULT_NAMESPACE };
        self.namespace.clone().or(of_pod).unwrap_or_else(|| usual.to_owned())
    }

    pub(super) fn version(&self) -> &str {
        self.release_version.as_deref().unwrap_or(env!("CARGO_PKG_VERSION"))
    }

    /// Whether `RELEASE_VERSION` is set.
    pub fn pins_version(&self) -> bool {
        self.release_version.is_some()
    }

    /// Finds flags that contradict each other.
    pub(super) fn check(&self) -> Result<(), &'static str> {
        let Timings { lease_duration, renew_deadline, renew_every } = self.timings;
        let tls =
            [self.metrics_tls_addr.is_some(), self.tls_cert_file.is_some(), self.tls_key_file.is_some()];
        if renew_deadline >= lease_duration {
            Err("--renew-deadline must be shorter than --lease-duration")
        } else if renew_every >= renew_deadline || renew_every.is_zero() {
            Err("--renew-every must be above zero and shorter than --renew-deadline")
        } else if lease_duration.as_secs() >= i32::MAX as u64 {
            Err("--lease-duration is longer than a Lease can state")
        } else if tls.contains(&true) && tls.contains(&false) {
            Err("--metrics-tls-addr, --tls-cert-file and --tls-key-file go together")
        } else if self.beside && self.namespace() == GO_NAMESPACE {
            // There it would compete for the Go operator's Lease, and an upgrade waits for that operator.
            Err(
                "--beside needs a --namespace of its own, such as keyturn, and not cloud-credential-operator's",
            )
        } else {
            Ok(())
        }
    }
}

/// Parses the command line. A bad flag exits 2, with one line that names it.
pub fn parse<T: Parser>() -> T {
    T::try_parse().unwrap_or_else(|error| {
        if matches!(error.kind(), ErrorKind::DisplayHelp | ErrorKind::DisplayVersion) {
            error.exit();
        }
        let text = error.to_string();
        let lines: Vec<&str> = text.lines().take_while(|line| !line.is_empty()).map(str::trim).collect();
        eprintln!("{}", lines.join(" "));
        std::process::exit(2)
    })
}

/// A value parser for namespaces and the like.
pub fn parse_label(text: &str) -> Result<String, &'static str> {
    let label = text.trim();
    key::is_label(label)
        .then(|| label.to_owned())
        .ok_or("use at most 63 lower-case letters, digits and inner hyphens")
}

/// The namespaces that a flag limits the work to. There are none if it has the value of its default, `all`.
pub fn limited_to(namespaces: &[String]) -> &[String] {
    if namespaces == ["all"] { &[] } else { namespaces }
}

/// `:8080` means every IPv4 address.
fn parse_address(text: &str) -> Result<SocketAddr, &'static str> {
    let full = if text.starts_with(':') { format!("0.0.0.0{text}") } else { text.to_owned() };
    full.to_socket_addrs().ok().and_then(|mut found| found.next()).ok_or("write it as HOST:PORT")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Parser)]
    struct Cli {
        #[command(flatten)]
        flags: Flags,
    }

    #[test]
    fn beside_is_refused_in_the_go_operators_namespace() {
        let check = |home: &str| Cli::parse_from(["test", "--beside", "--namespace", home]).flags.check();
        assert!(check(GO_NAMESPACE).is_err_and(|problem| problem.contains("--beside")));
        assert_eq!(check(BESIDE_NAMESPACE), Ok(()));
    }
}
