//! The one HTTP client for all cloud traffic.
//!
//! Its trust and proxy are swapped in place. Every call has a deadline and a bounded answer, follows
//! no redirect, and passes the gate if it writes. Nothing is retried here.

pub mod bundle;
pub mod bundle_file;
pub mod proxy;

use std::collections::HashMap;
use std::error::Error;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bytes::Bytes;
use keyturn_common::client::WRITE_DEADLINE;
use keyturn_common::gate::Gate;
use keyturn_common::text;
use keyturn_common::watch::Changes;
use parking_lot::Mutex;
use rustls::RootCertStore;
use rustls::crypto::aws_lc_rs::default_provider;
use tokio::net::TcpStream;
use tokio::sync::watch;

use self::bundle::Bundle;
use self::proxy::Proxies;

/// Short enough that a root can be published within 5 s when packets to the cloud are dropped.
const CONNECT_DEADLINE: Duration = Duration::from_secs(4);
const SECOND_LOOK: Duration = Duration::from_millis(700);
const LARGEST_ANSWER: usize = 16 << 20;

static SYSTEM_ROOTS: LazyLock<RootCertStore> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots
});

/// Why a call got no answer. The text names the host and never the path, query or proxy password.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Failure {
    /// No DNS answer or no connection: there is no way to the cloud at all.
    #[error("cannot reach {0}")]
    Unreachable(String),
    /// The server's certificate is not accepted, so nothing was sent.
    #[error("no answer from {0}")]
    Untrusted(String),
    /// Includes other TLS errors, and timeouts. A write may or may not have been applied.
    #[error("no answer from {0}")]
    Broken(String),
    #[error("this replica is not the leader")]
    NotLeader,
}

/// Whether a call changes anything in the cloud.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Read,
    Write,
}

/// What is trusted besides the system's roots, and the way out.
#[derive(Clone, Default, PartialEq)]
pub struct Route {
    pub bundles: Vec<Bundle>,
    pub proxies: Proxies,
}

#[derive(Clone)]
pub struct CloudHttp {
    gate: Gate,
    /// The route, and its client for each extra bundle.
    current: Arc<Mutex<(Route, HashMap<Bundle, reqwest::Client>)>>,
    changed: watch::Sender<()>,
    extra: Bundle,
}

impl CloudHttp {
    pub fn new(gate: Gate) -> Self {
        Self { gate, current: Arc::default(), changed: watch::Sender::new(()), extra: Bundle::default() }
    }

    /// The same client, trusting one more bundle, such as the one that comes with a root credential.
    pub fn trusting(&self, extra: Bundle) -> Self {
        Self { extra, ..self.clone() }
    }

    /// Applies to the next call. Pooled connections are dropped, so a removed CA stops working at once.
    pub fn set_route(&self, route: Route) {
        let mut current = self.current.lock();
        if current.0 != route {
            *current = (route, HashMap::new());
            self.changed.send_replace(());
        }
    }

    /// Signals each later change of trust or proxy.
    pub fn changes(&self) -> Changes {
        self.changed.subscribe().into()
    }

    pub async fn send(
        &self,
        effect: Effect,
        request: http::Request<Bytes>,
    ) -> Result<http::Response<Bytes>, Failure> {
        let host = request.uri().host().unwrap_or("the cloud").to_owned();
        let client = self.client().map_err(|cause| Failure::Broken(format!("{host}: {cause}")))?;
        let (this, uri) = (self.clone(), request.uri().clone());
        let exchange = async move {
            match exchange(client, request).await {
                Ok(answer) => Ok(answer),
                Err(error) => Err(this.classify(&uri, &host, error).await),
            }
        };
        match effect {
            Effect::Read => exchange.await,
            Effect::Write => self.gate.write(exchange).await.map_err(|_| Failure::NotLeader)?,
        }
    }

    async fn classify(&self, uri: &http::Uri, host: &str, error: Box<dyn Error + Send + Sync>) -> Failure {
        let cause = format!("{host}: {}", text::bounded(&text::root_cause(&*error), 200));
        // The connect deadline covers the TLS handshake too, and a server that is slow at that is within reach.
        let timed_out =
            error.downcast_ref::<reqwest::Error>().is_some_and(|e| e.is_connect() && e.is_timeout());
        match found_no_way(&*error) || (timed_out && self.connect_to_first_hop(uri).await.is_none()) {
            true => Failure::Unreachable(cause),
            false if is_about_a_certificate(&*error) => Failure::Untrusted(cause),
            false => Failure::Broken(cause),
        }
    }

    async fn connect_to_first_hop(&self, uri: &http::Uri) -> Option<TcpStream> {
        let url = url::Url::parse(&uri.to_string()).ok()?;
        let hop = self.current.lock().0.proxies.router().ok()?(&url).unwrap_or(url);
        let address = format!("{}:{}", hop.host_str()?, hop.port_or_known_default()?);
        tokio::time::timeout(SECOND_LOOK, TcpStream::connect(address)).await.ok()?.ok()
    }

    fn client(&self) -> Result<reqwest::Client, String> {
        let (route, clients) = &mut *self.current.lock();
        if let Some(client) = clients.get(&self.extra) {
            return Ok(client.clone());
        }
        if clients.len() >= 4 {
            clients.clear();
        }
        let client = build(route, &self.extra)?;
        clients.insert(self.extra.clone(), client.clone());
        Ok(client)
    }
}

fn build(route: &Route, extra: &Bundle) -> Result<reqwest::Client, String> {
    let mut roots = SYSTEM_ROOTS.clone();
    let certificates = route.bundles.iter().chain([extra]).flat_map(Bundle::certificates);
    roots.add_parsable_certificates(certificates.cloned());
    let tls = rustls::ClientConfig::builder_with_provider(Arc::new(default_provider()))
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())?
        .with_root_certificates(roots)
        .with_no_client_auth();
    reqwest::Client::builder()
        .tls_backend_preconfigured(tls)
        .no_proxy()
        .proxy(reqwest::Proxy::custom(route.proxies.router()?))
        .redirect(reqwest::redirect::Policy::none())
        .retry(reqwest::retry::never())
        .connect_timeout(CONNECT_DEADLINE)
        .timeout(WRITE_DEADLINE)
        .pool_idle_timeout(Duration::from_secs(20))
        .user_agent(concat!("keyturn/", env!("CARGO_PKG_VERSION")))
        .build()
        .map_err(|error| text::root_cause(&error))
}

async fn exchange(
    client: reqwest::Client,
    request: http::Request<Bytes>,
) -> Result<http::Response<Bytes>, Box<dyn Error + Send + Sync>> {
    let mut answer = client.execute(request.try_into()?).await?;
    let mut body = Vec::new();
    while let Some(chunk) = answer.chunk().await? {
        body.extend_from_slice(&chunk);
        if body.len() > LARGEST_ANSWER {
            return Err("the answer is larger than 16 MiB".into());
        }
    }
    Ok(http::Response::from(answer).map(|_| body.into()))
}

/// hyper's connector has no public error types, only these texts.
fn found_no_way(error: &(dyn Error + 'static)) -> bool {
    let mut chain = std::iter::successors(Some(error), |error| (*error).source());
    chain.any(|error| ["dns error", "tcp connect error"].contains(&error.to_string().as_str()))
}

fn is_about_a_certificate(error: &(dyn Error + 'static)) -> bool {
    // The source of an `io::Error` skips the error that it wraps.
    match error.downcast_ref::<std::io::Error>().and_then(std::io::Error::get_ref) {
        Some(wrapped) => is_about_a_certificate(wrapped),
        None => {
            matches!(error.downcast_ref(), Some(rustls::Error::InvalidCertificate(_)))
                || error.source().is_some_and(is_about_a_certificate)
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;
    use tokio::net::{TcpListener, TcpSocket};

    use super::*;

    async fn call(effect: Effect, address: std::net::SocketAddr) -> Failure {
        let request =
            http::Request::get(format!("https://{address}/path?token=hush")).body(Bytes::new()).unwrap();
        CloudHttp::new(Gate::default()).send(effect, request).await.unwrap_err()
    }

    #[tokio::test]
    async fn a_refused_connection_is_unreachable_and_a_standby_does_not_even_try_a_write() {
        let never_listening = TcpSocket::new_v4().unwrap();
        never_listening.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let address = never_listening.local_addr().unwrap();
        let failure = call(Effect::Read, address).await;
        assert!(matches!(&failure, Failure::Unreachable(cause) if !cause.contains("hush")), "{failure}");
        assert_eq!(call(Effect::Write, address).await, Failure::NotLeader);
    }

    #[tokio::test]
    async fn a_tls_error_is_not_mistaken_for_an_unreachable_cloud() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let babble = async { listener.accept().await.unwrap().0.write_all(b"this is not TLS").await };
        let (failure, _) = tokio::join!(call(Effect::Read, listener.local_addr().unwrap()), babble);
        assert!(matches!(failure, Failure::Broken(_)), "{failure}");
    }

    #[tokio::test]
    async fn nor_is_a_handshake_that_never_ends() {
        let never_accepting = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let failure = call(Effect::Read, never_accepting.local_addr().unwrap()).await;
        assert!(matches!(failure, Failure::Broken(_)), "{failure}");
    }
}
