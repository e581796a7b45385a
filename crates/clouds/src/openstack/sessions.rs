//! One login for each root, shared by all requests, so that a wrong password is not tried by each of them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::clouds_yaml::{Cloud, Login};
use super::keystone::{Keystone, Session};
use crate::calls::Calls;
use crate::failure::{Cause, Result};
use crate::memo::Memo;
use crate::secret::Data;

/// Well below the hour that a token lasts by default.
const TOKEN_KEPT_FOR: Duration = Duration::from_secs(300);
const REFUSED_PASSWORD_KEPT_FOR: Duration = Duration::from_secs(3600);

/// A login that is not repeated: one that worked, or a refused password.
struct Known {
    since: Instant,
    login: Result<Arc<Session>>,
}

pub struct Sessions {
    calls: Calls,
    /// By the root's digest.
    known: Memo<Known>,
    accepted_by: Mutex<Option<Keystone>>,
}

impl Sessions {
    pub fn new(calls: Calls) -> Self {
        Self { calls, known: Memo::new(REFUSED_PASSWORD_KEPT_FOR), accepted_by: Mutex::default() }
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
        let serves = |known: &Known| {
            (known.login.is_err() || known.since.elapsed() < TOKEN_KEPT_FOR) && will_do(known)
        };
        let session = self.known.get(&root.digest(), serves, self.log_in(root)).await?.login.clone()?;
        *self.accepted_by.lock() = Some(session.keystone.clone());
        Ok(session)
    }

    async fn log_in(&self, root: &Data) -> Result<Known> {
        let cloud = Cloud::of(root)?;
        let is_password = matches!(cloud.login, Login::Password(_));
        match Keystone::new(&self.calls, &cloud, root)?.login(&cloud.login).await {
            Err(failure) if !is_password || failure.cause != Cause::Refused => Err(failure),
            login => Ok(Known { since: Instant::now(), login: login.map(Arc::new) }),
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;

    use super::*;
    use crate::fixtures::calls;
    use crate::openstack::forms::CLOUDS_YAML;

    fn root(keystone: &TcpListener) -> Data {
        let auth = format!("auth_url: 'http://{}', username: a, password: b", keystone.local_addr().unwrap());
        Data::from_iter([(CLOUDS_YAML, format!("clouds: {{openstack: {{auth: {{{auth}}}}}}}"))])
    }

    #[tokio::test]
    async fn a_refused_password_is_tried_again_only_by_a_check_of_the_root() {
        let keystone = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (root, sessions) = (root(&keystone), Sessions::new(calls()));
        let log_in = || sessions.with(&root, |_| async { Ok(()) });
        // It refuses the first login and then stops listening, so a second would fail in another way.
        let refuse = async move {
            let (mut stream, _) = keystone.accept().await.unwrap();
            stream.read_u8().await.unwrap();
            stream
                .write_all(b"HTTP/1.1 401 No\r\nconnection: close\r\ncontent-length: 0\r\n\r\n")
                .await
                .unwrap();
            stream
        };
        let (first, _open) = tokio::join!(log_in(), refuse);
        assert_eq!(first.clone().unwrap_err().cause, Cause::Refused);
        assert_eq!(log_in().await, first);
        assert_eq!(sessions.renew(&root).await.err().unwrap().cause, Cause::Unreachable);
    }

    #[tokio::test]
    async fn those_who_waited_for_a_login_share_its_failure() {
        let keystone = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (root, sessions) = (root(&keystone), Sessions::new(calls()));
        let log_in = || sessions.with(&root, |_| async { Ok(()) });
        // It hangs up on the first login and then stops listening, so a second would fail in another way.
        let hang_up = async move { drop(keystone.accept().await) };
        let (first, second, ()) = tokio::join!(log_in(), log_in(), hang_up);
        assert_eq!(first.clone().unwrap_err().cause, Cause::Passing);
        assert_eq!(second, first);
    }
}
