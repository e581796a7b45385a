//! `kubectl keyturn`. It talks to the Kubernetes API only, and with the caller's own rights.

mod audit;
mod check;
mod cli;
mod cluster;
mod complete;
mod install;
mod issuer;
mod item;
mod orders;
mod out;
mod pods;
mod progress;
mod requests;
mod status;
mod uninstall;
mod wait;

use std::process::ExitCode;

use clap::Parser;
use keyturn_common::shell;

use crate::cli::{Cli, Command};
use crate::cluster::Cluster;

fn main() -> ExitCode {
    let words: Vec<String> = std::env::args_os().map(|word| word.to_string_lossy().into_owned()).collect();
    let outcome = match words.get(1).map(String::as_str) {
        // The words of a line that is being typed need not parse.
        Some(complete::COMMAND) => shell::block_on(complete::run(&words[2..])),
        _ => shell::block_on(run(Cli::parse())),
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    if !error.is::<out::Closed>() {
        out::note(&format!("error: {error:#}"));
    }
    ExitCode::FAILURE
}

async fn run(cli: Cli) -> anyhow::Result<()> {
    let cluster = match &cli.command {
        Command::Completion => return out::print(complete::SCRIPT),
        Command::Check(options) if !options.filename.is_empty() => {
            return check::files::run(&cli.access, options).await;
        }
        _ => Cluster::connect(&cli.access).await?,
    };
    let outcome = match &cli.command {
        Command::Status(options) => status::run(&cluster, options).await,
        Command::Rotate(options) => orders::rotate(&cluster, options).await,
        Command::Revoke(options) => orders::revoke(&cluster, options).await,
        Command::Reenable(targets) => orders::reenable(&cluster, targets).await,
        Command::Pause(targets) => orders::pause(&cluster, targets).await,
        Command::Resume(targets) => orders::resume(&cluster, targets).await,
        Command::Audit(options) => audit::run(&cluster, options).await,
        Command::Check(options) => check::installation::run(&cluster, options).await,
        Command::Uninstall(options) => uninstall::run(&cluster, options).await,
        Command::Completion => Ok(()),
    };
    cluster.tell_what_is_hidden();
    outcome
}
