//! Limits logins whose answer never came. Each may have been a refusal that counts towards a lock.

use std::collections::HashMap;
use std::time::Duration;

use keyturn_common::digest;
use parking_lot::Mutex;
use secrecy::ExposeSecret;
use tokio::time::Instant;

use super::forms::Account;
use crate::failure::{Cause, Result};

/// vCenter's default is to lock an account after five failures, each within three minutes of the last.
const MOST: usize = 3;
const REMEMBERED_FOR: Duration = Duration::from_secs(300);

/// For each user and password, whatever the vCenter: how many, and when the last was sent.
#[derive(Default)]
pub struct Unanswered(Mutex<HashMap<String, (usize, Instant)>>);

impl Unanswered {
    /// Counts a login as unanswered, until the returned function is called.
    pub fn admit(&self, account: &Account, now: Instant) -> Result<impl Fn()> {
        let (key, mut all) = (digest::of([&account.user, account.password.expose_secret()]), self.0.lock());
        all.retain(|_, (_, last)| now < *last + REMEMBERED_FOR);
        let before = all.get(&key).map_or(0, |(count, _)| *count);
        if before >= MOST {
            return Err(Cause::Passing
                .because("logins got no answer; waiting 5 minutes, so that the account is not locked"));
        }
        all.insert(key.clone(), (before + 1, now));
        Ok(move || {
            if let Some((count, _)) = self.0.lock().get_mut(&key) {
                *count = before;
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn three_unanswered_logins_pause_that_password_alone() {
        let account = |password: &str| Account {
            host: "vc".into(),
            url: String::new(),
            user: "u".into(),
            password: password.into(),
        };
        let (all, now) = (Unanswered::default(), Instant::now());
        for _ in 0..MOST {
            all.admit(&account("a"), now).unwrap()();
            assert!(all.admit(&account("a"), now).is_ok());
        }
        assert!(all.admit(&account("a"), now).is_err());
        assert!(all.admit(&account("b"), now).is_ok());
        assert!(all.admit(&account("a"), now + REMEMBERED_FOR).is_ok());
    }
}
