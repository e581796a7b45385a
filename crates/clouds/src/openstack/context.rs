//! What all calls to OpenStack share.

use super::sessions::Sessions;
use crate::calls::Calls;
use crate::traits::Cluster;

pub struct OpenStack {
    pub cluster: Cluster,
    pub sessions: Sessions,
}

impl OpenStack {
    pub fn new(cluster: Cluster, calls: Calls) -> Self {
        Self { cluster, sessions: Sessions::new(calls) }
    }
}
