//! The process around a controller: flags, signals, logs, listeners and leadership.
//!
//! However the process ends, short of a kill, work stops first and the Lease is released after.

pub mod flags;
mod scrapers;
mod server;
mod spans;
mod telemetry;
mod tls;
mod variables;

use std::net::{Ipv4Addr, SocketAddr};
use std::panic::AssertUnwindSafe;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use axum::Router;
use axum::routing::get;
pub use flags::Flags;
use futures::FutureExt;
use futures::future::LocalBoxFuture;
use kube::Client;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{oneshot, watch};

use crate::api::config::CloudCredential;
use crate::client;
use crate::events::Events;
use crate::gate::Gate;
use crate::homes::Homes;
use crate::lease::{Candidate, Identity, Leadership, Timings};
use crate::metrics::{self, NO_LABELS};
use crate::mode::Mode;
use crate::task::{self, Task};
use crate::watch::{Cache, Watch};

/// What sets one binary apart.
pub struct Program {
    /// Also the name of its container.
    pub name: &'static str,
    pub lease: String,
    pub default_port: u16,
}

/// What a controller is given.
#[derive(Clone)]
pub struct Shell {
    /// Its calls have deadlines, and its writes fail unless this replica leads.
    pub client: Client,
    /// For [`client::connect_to`].
    pub kubeconfig: Option<PathBuf>,
    /// The home of Leases and state.
    pub namespace: String,
    /// The Go operator runs too, in a namespace of its own.
    pub beside: bool,
    /// For [`Mode::in_force`].
    pub credentials_mode: Option<Mode>,
    pub version: String,
    pub timings: Timings,
    /// For [`crate::holders::fresh_from`].
    pub kubelet_lag: Duration,
    pub gate: Gate,
    pub events: Events,
    pub cloud_credential: Cache<CloudCredential>,
    ready: watch::Sender<bool>,
    leadership: Leadership,
    abstaining: watch::Sender<bool>,
}

impl Shell {
    pub fn homes(&self) -> Homes<'_> {
        Homes::new(&self.namespace, self.beside)
    }

    /// Reports Ready, stands for election, and runs `work` for each term. Call it once caches are warm.
    ///
    /// `work` is dropped when the term ends, so it must not spawn anything that outlives it. This
    /// returns only if `work` does.
    pub async fn lead(&self, mut work: impl AsyncFnMut() -> anyhow::Result<()>) -> anyhow::Result<()> {
        self.ready.send_replace(true);
        let (mut terms, mut abstaining) = (self.leadership.subscribe(), self.abstaining.subscribe());
        loop {
            abstaining.wait_for(|abstains| !*abstains).await?;
            let term = *terms.wait_for(Option::is_some).await?;
            let serve = async {
                self.gate.drained().await;
                work().await
            };
            tokio::select! {
                biased;
                _ = terms.wait_for(|current| *current != term) => {}
                _ = abstaining.wait_for(|abstains| *abstains) => {}
                outcome = serve => return outcome,
            }
        }
    }

    /// Leaves the election, or joins it again. A leader drops its work, lets its writes end, and releases the Lease.
    pub(crate) fn abstain(&self, abstains: bool) {
        self.abstaining.send_replace(abstains);
    }
}

/// Runs a controller until it fails or the process is told to stop.
pub fn run(program: Program, flags: Flags, main: impl AsyncFnOnce(Shell) -> anyhow::Result<()>) -> ExitCode {
    if let Err(contradiction) = flags.check() {
        eprintln!("error: {contradiction}");
        return ExitCode::from(2);
    }
    install_crypto();
    let _telemetry = telemetry::start(program.name, &flags);
    for warning in std::env::vars_os().filter_map(|(name, _)| variables::unheeded(name.to_str()?)) {
        tracing::warn!("{warning}");
    }
    match block_on(supervise(program, flags, Box::new(|shell| main(shell).boxed_local()))) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error:#}");
            ExitCode::FAILURE
        }
    }
}

/// Runs a future on one thread: controllers wait far more than they compute.
pub fn block_on(future: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    install_crypto();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(future);
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

fn install_crypto() {
    // It fails only if it has been done already.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
}

type Main<'a> = Box<dyn FnOnce(Shell) -> LocalBoxFuture<'a, anyhow::Result<()>> + 'a>;

async fn supervise(program: Program, flags: Flags, main: Main<'_>) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let plain = client::connect(flags.kubeconfig.as_deref()).await?;
    let (gate, namespace) = (Gate::default(), flags.namespace());
    let client = client::gated(plain.clone(), gate.clone());
    let [pod, uid] = ["POD_NAME", "POD_UID"].map(|name| std::env::var(name).unwrap_or_default());
    let pod = if pod.is_empty() { program.name.to_owned() } else { pod };
    let shell = Shell {
        events: Events::new(client.clone(), program.name, pod.clone()),
        cloud_credential: Watch::cluster_config(&client).cache(),
        version: flags.version().to_owned(),
        kubeconfig: flags.kubeconfig.clone(),
        timings: flags.timings,
        kubelet_lag: flags.kubelet_lag,
        beside: flags.beside,
        credentials_mode: flags.credentials_mode,
        ready: watch::Sender::new(false),
        leadership: Leadership::new(None),
        abstaining: watch::Sender::new(false),
        client,
        namespace,
        gate,
    };
    let level = flags.log_level;
    shell.cloud_credential.on_change(move |_, _, settings| telemetry::follow(level, settings));
    let _metrics = describe(&program, &shell);
    let _listeners = listen(&program, &flags, &shell, &plain).await?;
    let candidate = Candidate {
        identity: Identity::new(&pod, &uid, &program.lease, &std::env::temp_dir()),
        client: plain,
        namespace: shell.namespace.clone(),
        name: program.lease,
        container: program.name,
        version: shell.version.clone(),
        timings: shell.timings,
        gate: shell.gate.clone(),
        leadership: shell.leadership.clone(),
        abstaining: shell.abstaining.clone(),
    };

    let (stop, mut stopped) = oneshot::channel::<()>();
    let mut ready = shell.ready.subscribe();
    let election = task::essential("election", async move {
        tokio::select! {
            _ = &mut stopped => {}
            () = ready.wait_for(|ready| *ready).map(drop) => candidate.run(stopped.map(drop)).await,
        }
    });
    let outcome = tokio::select! {
        outcome = AssertUnwindSafe(main(shell.clone())).catch_unwind() => {
            outcome.unwrap_or_else(|_| Err(anyhow!("the controller panicked")))
        }
        name = task::failure() => Err(anyhow!("the task for {name} panicked")),
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    };
    tracing::info!("stopping");
    shell.gate.seal();
    shell.gate.drained().await;
    drop(stop);
    election.await;
    outcome
}

fn describe(program: &Program, shell: &Shell) -> metrics::Refresher {
    let help = "Always 1; the labels name the binary and its version.";
    metrics::gauge("keyturn_build_info", help, &["controller", "version"])
        .with_label_values(&[program.name, &shell.version])
        .set(1);
    let leader =
        metrics::gauge("keyturn_leader", "1 on the replica that holds the Lease, else 0.", &["lease"])
            .with_label_values(&[&program.lease]);
    let terms =
        metrics::counter("keyturn_leader_terms_total", "Times that this replica became the leader.", &[])
            .with_label_values(NO_LABELS);
    let tasks =
        metrics::gauge("keyturn_tasks", "Live asynchronous tasks, such as watches and connections.", &[])
            .with_label_values(NO_LABELS);
    let runtime = tokio::runtime::Handle::current().metrics();
    let (gate, leadership) = (shell.gate.clone(), shell.leadership.clone());
    metrics::on_scrape(move || {
        tasks.set(runtime.num_alive_tasks() as i64);
        leader.set(gate.is_open().into());
        terms.inc_by(leadership.borrow().unwrap_or(0).saturating_sub(terms.get()));
    })
}

async fn listen(
    program: &Program,
    flags: &Flags,
    shell: &Shell,
    plain: &Client,
) -> anyhow::Result<Vec<Task>> {
    let mut tasks = Vec::new();
    let mut routes = server::probes(shell.ready.subscribe());
    if let (Some(address), Some(cert_file), Some(key_file)) =
        (flags.metrics_tls_addr, flags.tls_cert_file.clone(), flags.tls_key_file.clone())
    {
        let api_server = Watch::cluster_config(&shell.client).cache();
        let min_version = flags.tls_min_version;
        let tls = Arc::new(tls::Tls {
            cert_file,
            key_file,
            min_version,
            api_server,
            last_good: Default::default(),
        });
        let scrapers = scrapers::Scrapers::new(plain.clone());
        let secure: Router =
            routes.clone().route("/metrics", get(move |headers| scrapers.clone().scrape(headers)));
        let listener = server::bind(address, "--metrics-tls-addr").await?;
        let accept = server::accept(listener, move |stream| tls.clone().serve(stream, secure.clone()));
        tasks.push(task::essential("metrics", accept));
    } else {
        routes = routes.route("/metrics", get(server::scrape));
    }
    let address = flags.metrics_addr.unwrap_or(SocketAddr::from((Ipv4Addr::LOCALHOST, program.default_port)));
    let listener = server::bind(address, "--metrics-addr").await?;
    tracing::info!(version = shell.version, address = %listener.local_addr()?, "{} started", program.name);
    tasks.push(task::essential(
        "probes",
        server::accept(listener, move |stream| server::serve(stream, routes.clone())),
    ));
    Ok(tasks)
}
