//! What we created and have not seen since. For a while, "not found" proves nothing about these.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

#[derive(Default)]
pub struct Unseen(Mutex<HashMap<(String, String), Instant>>);

impl Unseen {
    /// `key` is empty for the account itself.
    pub fn expect(&self, account: &str, key: &str, within: Duration) {
        let (mut all, now) = (self.0.lock(), Instant::now());
        all.retain(|_, until| now < *until);
        all.insert((account.to_owned(), key.to_owned()), now + within);
    }

    pub fn settle(&self, account: &str, key: &str) {
        self.0.lock().remove(&(account.to_owned(), key.to_owned()));
    }

    pub fn has(&self, account: &str, key: &str) -> bool {
        self.0.lock().get(&(account.to_owned(), key.to_owned())).is_some_and(|until| Instant::now() < *until)
    }
}
