//! The command line.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand};
use keyturn_clouds::CloudFlags;
use keyturn_common::duration;
use keyturn_common::platform::PlatformFlags;
use keyturn_common::shell::flags::{Flags, parse_label};
use keyturn_common::window::{BadWindow, Window};
use keyturn_rules::policy::{KEEP_DISABLED, MAX_AGE, MAX_OVERLAP, MIN_OVERLAP, PAUSED, WINDOW};

use crate::inspect::Inspect;

/// Turns CredentialsRequests into Secrets, and keeps them working.
#[derive(Parser)]
#[command(name = "cred-controller", version)]
pub struct Cli {
    #[command(flatten)]
    pub shell: Flags,
    #[command(flatten)]
    pub options: Options,
    #[command(subcommand)]
    pub command: Option<Command>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Print each request's mode, Secret, cloud identity, key age, rotation and problems, and change nothing
    Inspect(Inspect),
}

#[derive(Clone, Args)]
pub struct Options {
    #[command(flatten)]
    pub platform: PlatformFlags,
    #[command(flatten)]
    pub clouds: CloudFlags,
    /// PEM file of CAs to trust besides the system's, reloaded when it changes
    #[arg(long, env = "KEYTURN_TRUSTED_CA_BUNDLE", value_name = "FILE")]
    pub trusted_ca_bundle: Option<PathBuf>,
    /// How many requests are served at once
    #[arg(long, env = "KEYTURN_CONCURRENCY", default_value = "16")]
    pub concurrency: NonZeroUsize,
    /// Serve only the requests labelled keyturn.dev/shard with this value [default: those without the label]
    #[arg(long, env = "KEYTURN_SHARD", value_parser = parse_label)]
    pub shard: Option<String>,
    /// Serve only the requests of these namespaces, separated by commas [default: all]
    #[arg(long, env = "KEYTURN_REQUEST_NAMESPACES", value_delimiter = ',', value_parser = parse_label)]
    pub request_namespaces: Vec<String>,
    /// Serve a request outside Keyturn's namespace only if a CredentialsPolicy admits it
    #[arg(long, env = "KEYTURN_REQUIRE_POLICY")]
    pub require_policy: bool,
    /// Namespaces whose Secrets have readers elsewhere that a rotation must wait for, as for ccm-restarter
    #[arg(long, env = "KEYTURN_SHARED_NAMESPACES", value_delimiter = ',', value_parser = parse_label)]
    pub shared_namespaces: Vec<String>,
    /// How long a new key must work before it is published [default: 10s on AWS, 60s on GCP, 0s on OpenStack]
    #[arg(long, env = "KEYTURN_KEY_PROPAGATION", value_parser = duration::parse)]
    pub key_propagation: Option<Duration>,
    /// The age at which a key rotates, unless an annotation says otherwise [default: off]
    #[arg(long, env = "KEYTURN_MAX_AGE", value_parser = duration::parse)]
    pub max_age: Option<Duration>,
    /// How long an old key works at least, unless an annotation says otherwise [default: 10m]
    #[arg(long, env = "KEYTURN_MIN_OVERLAP", value_parser = duration::parse)]
    pub min_overlap: Option<Duration>,
    /// How long an old key works if no consumer is in sight, unless an annotation says otherwise [default: 1h]
    #[arg(long, env = "KEYTURN_MAX_OVERLAP", value_parser = duration::parse)]
    pub max_overlap: Option<Duration>,
    /// When rotations by age may begin, like "CRON_TZ=Europe/Berlin 0 2 * * 6; 4h" [default: always]
    #[arg(long, env = "KEYTURN_WINDOW", value_parser = parse_window)]
    pub window: Option<String>,
    /// Let no rotation begin or move on, unless an annotation says otherwise. Repairs and revocations go on
    #[arg(long, env = "KEYTURN_PAUSED")]
    pub paused: bool,
    /// How long a retired key stays disabled before it is deleted, unless an annotation says otherwise [default: 24h]
    #[arg(long, env = "KEYTURN_KEEP_DISABLED", value_parser = duration::parse)]
    pub keep_disabled: Option<Duration>,
    /// How often each request is compared with the cloud
    #[arg(long, env = "KEYTURN_RESYNC_EVERY", default_value = "1h", value_parser = parse_period)]
    pub resync_every: Duration,
    /// How often the cloud is asked whether the root still works
    #[arg(long, env = "KEYTURN_ROOT_CHECK_EVERY", default_value = "10m", value_parser = parse_period)]
    pub root_check_every: Duration,
    /// In token mode, exchange a token of each request's ServiceAccounts and report a mismatch
    #[arg(long, env = "KEYTURN_CHECK_TOKENS")]
    pub check_tokens: bool,
    /// The audience of the tokens that roles trust, and that --check-tokens tries
    #[arg(long, env = "KEYTURN_TOKEN_AUDIENCE", default_value = "openshift")]
    pub token_audience: String,
    /// Publish the cluster's issuer documents in this S3 bucket, which is created if need be
    #[arg(long, env = "KEYTURN_OIDC_BUCKET", value_name = "NAME", value_parser = parse_bucket)]
    oidc_bucket: Option<String>,
    /// How long a signing key stays published after the API servers have dropped it
    #[arg(long, env = "KEYTURN_OIDC_KEY_RETENTION", default_value = "25h", value_parser = duration::parse)]
    pub oidc_key_retention: Duration,
    /// How often the API servers are asked for their signing keys, while federation is in use
    #[arg(long, env = "KEYTURN_OIDC_POLL_EVERY", default_value = "10s", value_parser = parse_period)]
    pub oidc_poll_every: Duration,
}

impl Options {
    /// The rotation flags that are set, as the annotations that they stand for.
    pub fn rotation_settings(&self) -> BTreeMap<String, String> {
        let text = |length: Option<Duration>| length.map(|length| format!("{}ms", length.as_millis()));
        let all = [
            (MAX_AGE, text(self.max_age)),
            (MIN_OVERLAP, text(self.min_overlap)),
            (MAX_OVERLAP, text(self.max_overlap)),
            (KEEP_DISABLED, text(self.keep_disabled)),
            (WINDOW, self.window.clone()),
            (PAUSED, self.paused.then(|| "true".to_owned())),
        ];
        all.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect()
    }

    pub fn oidc_bucket(&self) -> Option<&str> {
        self.oidc_bucket.as_deref().filter(|name| !name.is_empty())
    }

    pub fn overlaps_cross(&self) -> bool {
        self.min_overlap.zip(self.max_overlap).is_some_and(|(min, max)| min > max)
    }
}

/// An empty name means none. A dot is refused, since S3's certificate does not cover such a bucket's address.
fn parse_bucket(text: &str) -> anyhow::Result<String> {
    let text = text.trim();
    let name = ["s3://", "arn:aws:s3:::"].iter().find_map(|start| text.strip_prefix(start)).unwrap_or(text);
    let name = name.trim_end_matches('/');
    anyhow::ensure!(
        text.is_empty() || (name.len() >= 3 && keyturn_common::key::is_label(name)),
        "give the bucket's name alone: 3 to 63 lower-case letters, digits and hyphens, with no dot"
    );
    Ok(name.to_owned())
}

fn parse_window(text: &str) -> Result<String, BadWindow> {
    Window::parse(text).map(|_| text.to_owned())
}

fn parse_period(text: &str) -> anyhow::Result<Duration> {
    let period = duration::parse(text)?;
    anyhow::ensure!(!period.is_zero(), "it must be above zero");
    Ok(period)
}
