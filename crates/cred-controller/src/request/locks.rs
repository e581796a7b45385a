//! Two new requests for one Secret take turns, so that the second finds the clash before it mints.

use std::cell::RefCell;
use std::collections::HashSet;

use keyturn_common::Key;
use tokio::sync::Notify;

#[derive(Default)]
pub struct TargetLocks {
    held: RefCell<HashSet<Key>>,
    released: Notify,
}

pub struct TargetLock<'a>(&'a TargetLocks, Key);

impl TargetLocks {
    pub async fn lock(&self, target: Key) -> TargetLock<'_> {
        while !self.held.borrow_mut().insert(target.clone()) {
            self.released.notified().await;
        }
        TargetLock(self, target)
    }
}

impl Drop for TargetLock<'_> {
    fn drop(&mut self) {
        self.0.held.borrow_mut().remove(&self.1);
        self.0.released.notify_waiters();
    }
}
