//! A panic stops the work and releases the Lease. The controllers have no way to panic on demand, so
//! this runs a copy of itself, which puts a doomed controller into their shell.

use std::process::ExitCode;

use anyhow::ensure;
use clap::Parser;
use keyturn_common::shell::{self, Program, Shell};
use keyturn_common::task;
use testbed::{Cluster, Port, Process, paths};
use tokio::signal::unix::{SignalKind, signal};

use crate::fixtures::LONG;

/// Where the copy panics: in `task` or in `work`.
const PLACE: &str = "KEYTURN_TEST_PANIC";
const LEASE: &str = "doomed-leader";

#[derive(Parser)]
struct Cli {
    #[command(flatten)]
    flags: shell::Flags,
}

/// Leads until it gets SIGUSR1, and then panics.
async fn doomed(shell: Shell, place: String) -> anyhow::Result<()> {
    let lead = shell.lead(async || {
        let mut trigger = signal(SignalKind::user_defined1())?;
        eprintln!("armed");
        let fall = async move {
            trigger.recv().await;
            panic!("planted");
        };
        if place == "task" {
            let _task = task::essential("doom", fall);
            std::future::pending().await
        } else {
            fall.await;
            Ok(())
        }
    });
    lead.await
}

#[test]
fn a_panic_in_the_work_or_in_an_essential_task_releases_the_lease() -> ExitCode {
    if let Ok(place) = std::env::var(PLACE) {
        let program = Program { name: "doomed", lease: LEASE.into(), default_port: 0 };
        let cli = Cli::parse_from(["doomed"].into_iter().chain(LONG));
        return shell::run(program, cli.flags, async |shell| doomed(shell, place).await);
    }
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let cluster = Cluster::builder().no_crds().start().await;
        releases(&cluster, "task", "the task for doom panicked").await;
        releases(&cluster, "work", "the controller panicked").await;
    });
    ExitCode::SUCCESS
}

async fn releases(cluster: &Cluster, place: &str, cause: &str) {
    let (dir, port) = (paths::scratch("doomed"), Port::reserve());
    let mut command = Process::command(std::env::current_exe().unwrap());
    command.args(["panic::a_panic_in", "--nocapture"]).env(PLACE, place);
    command.env("KUBECONFIG", cluster.kubeconfig()).env("TMPDIR", dir.path());
    command.env("KEYTURN_METRICS_ADDR", port.addr().to_string());
    let replica = Process::spawn(place, &mut command, dir.path().join("log"));
    let armed = || async {
        ensure!(replica.log().contains("armed"), "it does not");
        Ok(())
    };
    replica.until("leads", armed).await;
    let holder = async || cluster.get("Lease", LEASE).await.unwrap()["spec"]["holderIdentity"].take();
    assert!(holder().await.as_str().unwrap().starts_with("doomed_"));

    assert!(!replica.stop(testbed::Signal::USR1).await.success());
    assert!(replica.log().contains(cause));
    assert_eq!(holder().await, "");
}
