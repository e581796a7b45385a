//! One login for each root, shared by all requests, so that a wrong password is not tried by each of them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::clouds::{Cloud, Login};
use super::keystone::{Keystone, Session};
use crate::calls::Calls;
use crate::failure::{Cause, Result};
use crate::secret::Data;

/// Well below the hour that a token lasts by default.
const TOKEN_KEPT_FOR: Duration = Duration::from_secs(300);
const REFUSED_PASSWORD_KEPT_FOR: Duration = Duration::from_secs(3600);

struct Known {
    root: String,
    until: Instant,
    login: Result<Arc<Session>>,
}

pub struct Sessions {
    calls: Calls,
    known: tokio::sync::Mutex<Option<Known>>,
    accepted_by: parking_lot::Mutex<Option<Keystone>>,
}

impl Sessions {
    pub fn new(calls: Calls) -> Self {
        Self { calls, known: Default::default(), accepted_by: Default::default() }
    }

    /// The Keystone that last accepted a root.
    pub fn keystone(&self) -> Option<Keystone> {
        self.accepted_by.lock().clone()
    }

    /// Logs in, whatever is known.
    pub async fn renew(&self, root: &Data) -> Result<Arc<Session>> {
        self.get(root, |_| false).await
    }

    /// Runs `work` in the root's session, and once more in a new one if the token has been revoked.
    pub async fn with<T, F>(&self, root: &Data, work: impl Fn(Arc<Session>) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let session = self.get(root, |_| true).await?;
        match work(session.clone()).await {
            Err(failure) if matches!(failure.cause, Cause::Refused | Cause::NotFound) => {
                let is_newer =
                    |known: &Known| !known.login.as_ref().is_ok_and(|new| Arc::ptr_eq(new, &session));
                work(self.get(root, is_newer).await?).await
            }
            done => done,
        }
    }

    async fn get(&self, root: &Data, will_do: impl Fn(&Known) -> bool) -> Result<Arc<Session>> {
        // Taken before the wait, so that those who waited for a login share its failure and do not each repeat it.
        let asked = Instant::now();
        let (digest, mut known) = (root.digest(), self.known.lock().await);
        if let Some(known) = known.as_ref().filter(|it| it.root == digest && asked < it.until && will_do(it))
        {
            return known.login.clone();
        }
        let cloud = Cloud::of(root)?;
        let login = Keystone::new(&self.calls, &cloud, root)?.login(&cloud.login).await.map(Arc::new);
        let kept_for = match (&login, &cloud.login) {
            (Ok(session), _) => {
                *self.accepted_by.lock() = Some(session.keystone.clone());
                TOKEN_KEPT_FOR
            }
            (Err(failure), Login::Password(_)) if failure.cause == Cause::Refused => {
                REFUSED_PASSWORD_KEPT_FOR
            }
            (Err(_), _) => Duration::ZERO,
        };
        *known = Some(Known { root: digest, until: Instant::now() + kept_for, login: login.clone() });
        login
    }
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;

    use super::*;
    use crate::openstack::clouds::CLOUDS_YAML;
    use crate::tests::calls;

    #[tokio::test]
    async fn those_who_waited_for_a_login_share_its_failure() {
        let keystone = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let auth = format!("auth_url: 'http://{}', username: a, password: b", keystone.local_addr().unwrap());
        let root = Data::from_iter([(CLOUDS_YAML, format!("clouds: {{openstack: {{auth: {{{auth}}}}}}}"))]);
        let sessions = Sessions::new(calls());
        let log_in = || sessions.with(&root, |_| async { Ok(()) });
        // It hangs up on the first login and then stops listening, so a second would fail in another way.
        let hang_up = async move { drop(keystone.accept().await) };
        let (first, second, ()) = tokio::join!(log_in(), log_in(), hang_up);
        assert_eq!(first.clone().unwrap_err().cause, Cause::Passing);
        assert_eq!(second, first);
    }
}
