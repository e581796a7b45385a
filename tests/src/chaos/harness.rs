//! The controllers of a lane, the proxies before them, and the calls that have passed through.

use super::fleet::Fleet;
use super::point::Side;
use super::promises::Writers;
use crate::{ApiProxy, Call, Cluster, Faults};

pub struct Harness {
    // The pods go before the servers that they talk to.
    pub fleet: Fleet,
    pub proxy: ApiProxy,
    pub cluster: Cluster,
    pub writers: Writers,
    cloud: Faults,
    /// How many calls to each side have been taken.
    taken: [usize; 2],
}

impl Harness {
    /// A lane without a cloud gives `Faults::default()`, which gets no call.
    pub async fn start(cluster: &Cluster, cloud: Faults) -> Self {
        let proxy = ApiProxy::plain(cluster).await;
        let fleet = Fleet::new(cluster, proxy.url());
        Self { fleet, proxy, cluster: cluster.clone(), writers: Writers::default(), cloud, taken: [0; 2] }
    }

    /// Ends every pod and every fault, and forgets the calls so far.
    pub async fn clear(&mut self) {
        self.fleet.clear().await;
        self.proxy.restore().await;
        self.cloud.clear();
        self.take_calls();
    }

    pub fn faults(&self, side: Side) -> &Faults {
        match side {
            Side::Api => self.proxy.faults(),
            Side::Cloud => &self.cloud,
        }
    }

    /// The calls that have not been taken yet, in their order of arrival.
    pub fn take_calls(&mut self) -> Vec<(Side, Call)> {
        let mut calls = Vec::new();
        for side in Side::BOTH {
            let news = self.faults(side).calls_after(self.taken[side as usize]);
            self.taken[side as usize] += news.len();
            calls.extend(news.into_iter().map(|call| (side, call)));
        }
        calls.sort_by_key(|(_, call)| call.at);
        calls
    }

    /// How many of those are writes.
    pub fn new_writes(&self) -> usize {
        let news = Side::BOTH.map(|side| self.faults(side).calls_after(self.taken[side as usize]));
        news.iter().flatten().filter(|call| call.write).count()
    }
}
