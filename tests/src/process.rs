//! Child processes that inherit nothing, log to a file and die with their owner.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};
use std::thread::JoinHandle;
use std::time::Instant;

use anyhow::{Result, anyhow, ensure};
pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process, kill_process_group};
use tokio::sync::watch;

use crate::{PATIENCE, eventually, reaper};

pub struct Process {
    name: String,
    pid: Pid,
    started: Instant,
    log: PathBuf,
    tail_lines: usize,
    status: watch::Receiver<Option<ExitStatus>>,
    waiter: Option<JoinHandle<()>>,
}

impl Process {
    /// A command with an empty environment but for `PATH`.
    pub fn command(program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("PATH", "/usr/bin:/bin");
        command
    }

    /// Starts `command`, appending its output to `log`. The end of that is printed if the test fails.
    pub fn spawn(name: &str, command: &mut Command, log: impl Into<PathBuf>) -> Self {
        let log = log.into();
        let file = File::options().create(true).append(true).open(&log).expect("open a log file");
        command.stdin(Stdio::null()).stdout(file.try_clone().expect("share a log file")).stderr(file);
        let started = Instant::now();
        let mut child =
            command.process_group(0).spawn().unwrap_or_else(|error| panic!("start {name}: {error}"));
        reaper::adopt(child.id());
        let pid = Pid::from_child(&child);
        let (report, status) = watch::channel(None);
        // A thread, so that a process can be shared between the runtimes of several tests.
        let waiter = std::thread::spawn(move || {
            let status = child.wait().expect("wait for a child");
            let _ = kill_process_group(pid, Signal::KILL);
            reaper::forget(child.id());
            report.send_replace(Some(status));
        });
        Self { name: name.to_owned(), pid, started, log, tail_lines: 60, status, waiter: Some(waiter) }
    }

    /// How many lines of the log a failing test prints.
    pub fn with_tail(mut self, lines: usize) -> Self {
        self.tail_lines = lines;
        self
    }

    pub fn pid(&self) -> u32 {
        self.pid.as_raw_nonzero().get().cast_unsigned()
    }

    /// The moment before it was spawned.
    pub fn started(&self) -> Instant {
        self.started
    }

    /// Does nothing once the process has exited.
    pub fn signal(&self, signal: Signal) {
        if self.exited().is_none() {
            let _ = kill_process(self.pid, signal);
        }
    }

    pub fn exited(&self) -> Option<ExitStatus> {
        *self.status.borrow()
    }

    /// Waits for the exit, without a limit.
    pub async fn wait(&self) -> ExitStatus {
        let mut status = self.status.clone();
        let done = status.wait_for(Option::is_some).await.expect("the waiter reports before it ends");
        done.expect("checked above")
    }

    /// Sends `signal` and waits for the exit.
    pub async fn stop(&self, signal: Signal) -> ExitStatus {
        self.signal(signal);
        let exit = tokio::time::timeout(PATIENCE, self.wait()).await;
        exit.unwrap_or_else(|_| panic!("{} outlived {signal:?}", self.name))
    }

    /// Like [`eventually`], but gives up at once if the process exits.
    pub async fn until<T, F: Future<Output = Result<T>>>(&self, what: &str, check: impl FnMut() -> F) -> T {
        let what = format!("{} {what}", self.name);
        tokio::select! {
            value = eventually(&what, check) => value,
            status = self.wait() => panic!("waited until {what}, but it ended with {status}"),
        }
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    pub(crate) fn tail(&self, count: usize) -> String {
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(count)..].join("\n")
    }

    /// Waits until the log holds `text`.
    pub async fn logged(&self, text: &str) {
        eventually(&format!("{} logs {text:?}", self.name), || async {
            ensure!(self.log().contains(text), "it has not");
            Ok(())
        })
        .await;
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let tail = self.tail(self.tail_lines);
            let state = self.exited().map_or("running".to_owned(), |status| status.to_string());
            eprintln!("---- log of {} ({state}) ----\n{tail}", self.name);
        }
        self.signal(Signal::KILL);
        if let Some(waiter) = self.waiter.take() {
            let _ = waiter.join();
        }
    }
}

/// Runs a short command. Gives its standard output, or its standard error if it fails.
pub async fn output(command: Command) -> Result<String> {
    let program = command.get_program().to_string_lossy().into_owned();
    let mut command = tokio::process::Command::from(command);
    let done = tokio::time::timeout(PATIENCE, command.stdin(Stdio::null()).kill_on_drop(true).output()).await;
    let done = done.map_err(|_| anyhow!("{program} did not end"))??;
    ensure!(done.status.success(), "{program}: {}: {}", done.status, String::from_utf8_lossy(&done.stderr));
    Ok(String::from_utf8_lossy(&done.stdout).into_owned())
}
