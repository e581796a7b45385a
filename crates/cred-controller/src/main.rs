//! Turns CredentialsRequests into Secrets, and keeps them working.

mod consumers;
mod controller;
mod flags;
mod gauges;
mod inspect;
mod issuer;
mod lifecycle;
mod objects;
mod request;
mod root;
mod root_rotation;
mod setup;
mod shape;
mod standby;
mod trust;
mod unheeded;

use std::process::ExitCode;

use keyturn_common::lease;
use keyturn_common::shell::{self, Program};

fn main() -> ExitCode {
    let flags::Cli { shell, options, command } = shell::flags::parse();
    if let Some(flags::Command::Inspect(options)) = command {
        return inspect::run(&shell, &options);
    }
    if options.overlaps_cross() {
        eprintln!("error: --min-overlap is longer than --max-overlap");
        return ExitCode::from(2);
    }
    let program = Program {
        name: "cred-controller",
        lease: lease::of_shard(options.shard.as_deref()),
        default_port: 9441,
    };
    shell::run(program, shell, async |shell| controller::run(shell, options).await)
}
