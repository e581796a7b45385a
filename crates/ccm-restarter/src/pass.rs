//! What the parts of one pass over a workload share.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use keyturn_common::duration::until;
use keyturn_common::followed::Workload;

use crate::burst::Burst;
use crate::record::WorkloadRecord;
use crate::report::Report;
use crate::scope::CachedWorkload;
use crate::term::Term;
use crate::workloads::Id;

/// What is kept of a workload between passes, and may be lost.
pub struct Memory {
    pub report: Report,
    pub burst: Option<Burst>,
    pub missing_since: Option<Timestamp>,
    /// No look at the pods before this. `None` until the latest change has had its first.
    pub rest_until: Option<Instant>,
}

pub struct Pass<'a> {
    pub term: &'a Term<'a>,
    pub id: &'a Id,
    pub entry: &'a CachedWorkload,
    pub memory: &'a mut Memory,
    /// How soon another pass is due.
    pub next: Option<Duration>,
}

impl Pass<'_> {
    /// Asks for another pass after this long, if not sooner.
    pub fn again_in(&mut self, delay: Duration) {
        self.next = Some(self.next.map_or(delay, |sooner| sooner.min(delay)));
    }

    /// Whether that time has come. If not, there is another pass when it does.
    pub fn reached(&mut self, time: Timestamp) -> bool {
        let left = until(time, Timestamp::now());
        if !left.is_zero() {
            self.again_in(left);
        }
        left.is_zero()
    }

    /// A live read. If the workload has gone or been replaced, the watch brings another pass.
    pub async fn workload(&self) -> kube::Result<Option<Workload>> {
        let found = self.id.api(&self.term.shell.client).get_opt(&self.id.key.name).await?;
        Ok(found.filter(|workload| workload.metadata.uid.as_ref() == Some(&self.entry.uid)))
    }

    /// Gives up stamping if the template, at this generation, has lost our stamp.
    pub async fn notice_revert(
        &self,
        record: &mut WorkloadRecord,
        stamp: Option<Timestamp>,
        generation: i64,
    ) -> kube::Result<()> {
        if !record.reverted && record.is_undone_by(stamp, generation) {
            record.reverted = true;
            self.term.store.save(self.id, record).await?;
            let note = "Someone undid the stamp on the pod template, so from now on stale pods are evicted";
            self.memory.report.warning("StampReverted", note);
        }
        Ok(())
    }
}
