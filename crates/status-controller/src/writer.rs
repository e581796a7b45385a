//! Publishes the report: conditionally, and only when it differs from what is there.

use std::time::Duration;

use keyturn_common::api::operator::{ClusterOperator, OperatorResource, OperatorSpec, OperatorStatus};
use keyturn_common::apiserver::{self, patch_params};
use keyturn_common::queue::Next;
use keyturn_common::shell::Shell;
use kube::api::Patch;
use kube::{Api, Resource};
use serde_json::json;
use tokio::time::Instant;

use crate::inputs::Inputs;
use crate::observed::Observed;
use crate::pace::{self, Pace};
use crate::report::{self, Now, Timers};
use crate::settings::{OPERATOR, Settings};

/// Lives for one term of leadership.
pub struct Writer<'a> {
    shell: &'a Shell,
    inputs: &'a Inputs,
    settings: &'a Settings,
    operators: Api<ClusterOperator>,
    timers: Timers,
    pace: Pace,
    /// What this term last published. The next report builds on it and not on an outsider's edit.
    reported: Option<OperatorStatus>,
    /// False when the cache may lack a write: a predecessor's last one, or one that went unanswered.
    trust_cache: bool,
    yielding: bool,
}

impl<'a> Writer<'a> {
    pub fn new(shell: &'a Shell, inputs: &'a Inputs, settings: &'a Settings) -> Self {
        Self {
            shell,
            inputs,
            settings,
            operators: Api::all(shell.client.clone()),
            timers: Timers::default(),
            pace: Pace::default(),
            reported: None,
            trust_cache: false,
            yielding: false,
        }
    }

    pub async fn pass(&mut self) -> Next {
        let outcome = self.publish().await;
        outcome.unwrap_or_else(|error| {
            self.trust_cache = false;
            if apiserver::is_conflict(&error) {
                return Next::After(Duration::ZERO);
            }
            tracing::warn!(cause = apiserver::describe(&error), "cannot write ClusterOperator {OPERATOR}");
            Next::RETRY
        })
    }

    async fn publish(&mut self) -> kube::Result<Next> {
        let published = self.read().await?;
        let Some(seen) = self.inputs.observe() else { return Ok(Next::Done) };
        let now = Now { wall: jiff::Timestamp::now(), instant: Instant::now() };
        if let Some(expiry) = self.yield_to_another_operator(&seen, now) {
            return Ok(Next::After(expiry - now.instant));
        }
        let current = published.as_ref().map(|found| found.status.clone()).unwrap_or_default();
        let previous = self.reported.get_or_insert_with(|| current.clone()).clone();
        let report = report::decide(&seen, &previous, self.settings, &mut self.timers, now);
        if report.status == current {
            tracing::debug!("the status is up to date");
            // A write whose answer was lost has landed, and the next report builds on it as on any other.
            if let Some(landed) = published.filter(|_| previous != current) {
                self.announce(&previous, &landed);
                self.reported = Some(current);
                return Ok(Next::After(Duration::ZERO));
            }
            return Ok(report.deadline.map_or(Next::Done, |at| Next::After(at - now.instant)));
        }
        let tampered = previous != current;
        let wait = self.pace.wait(tampered || pace::is_urgent(&current, &report.status), now.instant);
        if !wait.is_zero() {
            return Ok(Next::After(report.deadline.map_or(wait, |at| wait.min(at - now.instant))));
        }
        self.pace.wrote(now.instant);
        let written = self.write(published, &report.status).await?;
        self.announce(&previous, &written);
        self.remember(&written);
        self.reported = Some(report.status);
        // A change of version takes two writes, and the watch will not wake us for our own.
        Ok(Next::After(Duration::ZERO))
    }

    /// Returns when the other operator's claim ends, if it has one. The status is then its business.
    fn yield_to_another_operator(&mut self, seen: &Observed, now: Now) -> Option<Instant> {
        let other = report::other_operator(seen, now);
        if let Some(lease) = other {
            if !self.yielding {
                let holder = lease.lease.holder();
                tracing::info!(
                    holder,
                    "another operator holds Lease {}; writing no status",
                    lease.lease.name()
                );
            }
            (self.reported, self.timers) = (None, Timers::default());
        } else if self.yielding {
            tracing::info!("the other operator has gone; writing status");
        }
        self.yielding = other.is_some();
        other?.expires()
    }

    async fn read(&mut self) -> kube::Result<Option<ClusterOperator>> {
        if let (true, Ok(cached)) = (self.trust_cache, self.inputs.operator.only()) {
            return Ok(cached.as_deref().cloned());
        }
        let live = self.operators.get_opt(OPERATOR).await?;
        live.iter().for_each(|found| self.remember(found));
        self.trust_cache = true;
        Ok(live)
    }

    fn remember(&self, published: &ClusterOperator) {
        self.inputs.operator.remember(
            &published.metadata.key(),
            published.metadata.resource_version(),
            published.clone(),
        );
    }

    async fn write(
        &self,
        published: Option<ClusterOperator>,
        status: &OperatorStatus,
    ) -> kube::Result<ClusterOperator> {
        let published = match published {
            Some(found) => found,
            None => {
                apiserver::create(&self.operators, &json!(OperatorResource::new(OPERATOR, OperatorSpec {})))
                    .await?
            }
        };
        let patch =
            json!({"metadata": {"resourceVersion": published.metadata.resource_version}, "status": status});
        self.operators.patch_status(OPERATOR, &patch_params(), &Patch::Merge(patch)).await
    }

    fn announce(&self, previous: &OperatorStatus, written: &ClusterOperator) {
        for new in &written.status.conditions {
            let old = previous.conditions.iter().find(|old| old.kind == new.kind);
            if old.is_none_or(|old| (&old.status, &old.reason) != (&new.status, &new.reason)) {
                tracing::info!(reason = new.reason, detail = new.message, "{} is {}", new.kind, new.status);
            }
        }
        if let Some((reason, note)) = report::version::arrival(previous, &written.status) {
            tracing::info!("{note}");
            self.shell.events.normal(written.object_ref(&()), reason, note);
        }
    }
}
