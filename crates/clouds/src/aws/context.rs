//! What all calls to AWS share.

use std::sync::Arc;
use std::time::Duration;

use aws_sdk_iam::types::User;
use keyturn_common::api::config::AwsStatus;

use super::probe;
use super::session::{Sessions, send};
use crate::calls::Calls;
use crate::failure::Result;
use crate::memo::Memo;
use crate::outage::Outage;
use crate::secret::Data;
use crate::traits::Cluster;

/// Long enough for a burst of requests to share one look at the root's boundary.
const CALLER_KNOWN_FOR: Duration = Duration::from_secs(30);

pub struct Aws {
    pub cluster: Cluster,
    pub sessions: Sessions,
    /// The root's own user, by the root's digest.
    pub callers: Memo<User>,
    pub outage: Outage,
}

impl Aws {
    pub fn new(cluster: Cluster, calls: Calls) -> Self {
        let sessions = Sessions::new(cluster.infrastructure.platform_status.aws.clone(), calls);
        Self { cluster, sessions, callers: Memo::new(CALLER_KNOWN_FOR), outage: Outage::default() }
    }

    pub fn settings(&self) -> &AwsStatus {
        &self.cluster.infrastructure.platform_status.aws
    }

    pub async fn caller(&self, root: &Data) -> Result<Arc<User>> {
        self.callers
            .get(&root.digest(), |_| true, async { probe::caller(&*self.sessions.iam(root)?).await })
            .await
    }

    /// The ARN of whoever has the key. It needs no permission, so it tests the key and nothing else.
    pub async fn whoami(&self, key: &Data) -> Result<String> {
        let sts = self.sessions.sts(Some(key))?;
        send!(self.sessions.calls, "sts:GetCallerIdentity", sts.get_caller_identity())
            .map(|caller| caller.arn.unwrap_or_default())
    }
}
