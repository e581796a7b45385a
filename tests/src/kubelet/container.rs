//! Starts one container, probes it, restarts it, and stops it with SIGTERM and then SIGKILL.

use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::Container;
use rustix::process::Signal;
use tokio::time::{sleep, timeout};

use super::launch::{Launched, launch};
use super::pod::Worker;
use super::probes::Prober;
use super::status::{Ended, Record, State, now};
use super::{RETRY, UNREADY, environment};

/// The longest wait before a restart. A run that lasts this long also clears the backoff.
const LONGEST_BACKOFF: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Restart {
    Always,
    OnFailure,
    Never,
    /// An init container, which must succeed once.
    Init,
}

pub(super) struct Supervisor<'a> {
    pub worker: &'a Worker,
    pub container: &'a Container,
    pub restart: Restart,
}

impl Supervisor<'_> {
    /// Returns when the container will not run again.
    pub async fn run(self) {
        let mut backoff = None;
        loop {
            let launched = tokio::select! {
                biased;
                _ = self.worker.stop_requested() => return,
                launched = self.start(backoff) => launched,
            };
            let began = Instant::now();
            let started = launched.as_ref().map_or_else(now, |launched| launched.started.clone());
            self.record(|record| {
                record.enter(State::Running { started: started.clone() });
                record.restarts += u32::from(backoff.is_some());
            });
            let code = match launched {
                Some(launched) => self.attend(launched).await,
                None => self.pretend().await,
            };
            self.record(|record| record.enter(State::Ended(Ended { started, finished: now(), code })));
            if self.restart == Restart::Never || (self.restart != Restart::Always && code == 0) {
                return;
            }
            backoff = Some(match backoff {
                Some(last) if began.elapsed() < LONGEST_BACKOFF => (last * 2).clamp(RETRY, LONGEST_BACKOFF),
                _ => Duration::ZERO,
            });
        }
    }

    /// Starts the process, if the image has one. A first start has no `backoff`.
    async fn start(&self, backoff: Option<Duration>) -> Option<Launched> {
        let Worker { host, pod, .. } = self.worker;
        if let Some(backoff) = backoff {
            if !backoff.is_zero() {
                self.wait("CrashLoopBackOff", format!("back-off {backoff:?} restarting failed container"));
                sleep(backoff).await;
            }
            host.until(|controls| !controls.hold_restarts).await;
        }
        loop {
            match (environment::resolve(&host.client, pod, self.container).await, host.image(self.container))
            {
                (Err(error), _) => self.wait("CreateContainerConfigError", format!("{error:#}")),
                (Ok(_), None) => return None,
                (Ok(variables), Some(image)) => match launch(self.worker, self.container, image, variables) {
                    Ok(launched) => return Some(launched),
                    Err(error) => self.wait("RunContainerError", format!("{error:#}")),
                },
            }
            sleep(RETRY).await;
        }
    }

    /// Returns the exit code.
    async fn attend(&self, Launched { process, sandbox, .. }: Launched) -> i32 {
        let prober = Prober { container: self.container, sandbox: &sandbox };
        let readiness = async {
            let probe = self.container.readiness_probe.as_ref();
            loop {
                prober.passing(probe).await;
                self.become_ready().await;
                prober.failing(probe).await;
                self.record(|record| record.ready = false);
            }
        };
        let liveness = async {
            prober.failing(self.container.liveness_probe.as_ref()).await;
            Duration::from_secs(
                self.worker.spec.termination_grace_period_seconds.unwrap_or(30).unsigned_abs(),
            )
        };
        let grace = tokio::select! {
            code = process.exited() => return code,
            grace = self.worker.stop_requested() => grace,
            grace = liveness => grace,
            grace = readiness => grace,
        };
        process.signal(Signal::TERM);
        if let Ok(code) = timeout(grace, process.exited()).await {
            return code;
        }
        process.signal(Signal::KILL);
        process.exited().await
    }

    /// A container with no process succeeds at once if it is an init container, and else runs until stopped.
    async fn pretend(&self) -> i32 {
        let idle = async {
            self.become_ready().await;
            std::future::pending::<()>().await;
        };
        if self.restart != Restart::Init {
            tokio::select! {
                _ = self.worker.stop_requested() => {}
                () = idle => {}
            }
        }
        0
    }

    async fn become_ready(&self) {
        self.worker.host.until(|controls| !controls.hold_readiness).await;
        let mut latest = self.worker.latest.clone();
        let allowed =
            latest.wait_for(|pod| pod.metadata.annotations.iter().all(|a| !a.contains_key(UNREADY)));
        if allowed.await.is_ok() {
            self.record(|record| record.ready = true);
        }
    }

    fn wait(&self, reason: &'static str, message: String) {
        self.record(|record| record.enter(State::Waiting { reason, message }));
    }

    fn record(&self, change: impl FnOnce(&mut Record)) {
        self.worker.records.send_if_modified(|records| {
            let record = records.entry(self.container.name.clone()).or_default();
            let before = record.clone();
            change(record);
            *record != before
        });
    }
}
