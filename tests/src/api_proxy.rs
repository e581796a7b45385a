//! Stands between a controller and the API server, to make calls and watches go wrong.
//!
//! Operations are named by verb and resource, as in `patch credentialsrequests/status`, `update
//! leases` or `watch secrets`. A call's target is `namespace/name`, and its caller is its token's id.

mod dialect;
mod watches;

use std::convert::Infallible;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use bytes::Bytes;
use http::header;
use http::request::Parts;
use tokio::sync::mpsc;

use self::dialect::Kubernetes;
pub use self::watches::Flow;
use self::watches::{Order, Watches, relay};
use crate::server::{forward, hang_up, head_of, send_on};
use crate::{Cluster, Dialect, Faults, Server};

pub struct ApiProxy {
    server: Server,
    faults: Faults,
    watches: Arc<Watches>,
}

impl ApiProxy {
    /// Give its [`Self::url`] to [`crate::ControllerBuilder::via`].
    pub async fn start(cluster: &Cluster) -> Self {
        Self::launch(cluster, true).await
    }

    /// Without TLS, whose handshakes are much of the cost of starting a debug build.
    pub async fn plain(cluster: &Cluster) -> Self {
        Self::launch(cluster, false).await
    }

    async fn launch(cluster: &Cluster, tls: bool) -> Self {
        let (faults, watches) = (Faults::default(), Arc::<Watches>::default());
        let (client, upstream, shared) = (cluster.ca().client(), cluster.url(), watches.clone());
        let router = Router::new().fallback(move |mut parts: Parts, body: Bytes| async move {
            let Some(resource) =
                Kubernetes.describe(&parts, &body).op.strip_prefix("watch ").map(str::to_owned)
            else {
                return forward(&client, &upstream, &parts, body).await;
            };
            // Events are told apart by their line ends, which compression would hide.
            parts.headers.remove(header::ACCEPT_ENCODING);
            let orders = shared.open(resource);
            let Ok(answer) = send_on(&client, &upstream, &parts, body).await else { return hang_up() };
            let head = head_of(&answer);
            let (events, mut queue) = mpsc::unbounded_channel();
            tokio::spawn(relay(answer, orders, events));
            let stream =
                futures::stream::poll_fn(move |cx| queue.poll_recv(cx).map(|it| it.map(Ok::<_, Infallible>)));
            head.map(|_| Body::from_stream(stream))
        });
        let router = faults.wrap(router.layer(axum::extract::DefaultBodyLimit::disable()), Kubernetes);
        let server = if tls { Server::https(router, cluster.ca()).await } else { Server::http(router).await };
        Self { server, faults, watches }
    }

    pub fn url(&self) -> String {
        self.server.url()
    }

    pub fn faults(&self) -> &Faults {
        &self.faults
    }

    /// Leaves connections open but answers nothing and passes no event, like a lost route.
    pub fn black_hole(&self) {
        self.faults.on("*").hang();
        self.set_flow("*", Flow::Hold);
    }

    /// Ends every fault. Open connections are closed.
    pub async fn restore(&self) {
        self.faults.clear();
        self.watches.forget_flows();
        self.server.start().await;
    }

    /// Governs the watches of `resource` (a plural, or `*`), open now or later.
    pub fn set_flow(&self, resource: &str, flow: Flow) {
        self.watches.govern(resource, Order::Flow(flow), flow);
    }

    /// Ends the open watches of `resource` in good order, and returns how many there were.
    pub fn close_watches(&self, resource: &str) -> usize {
        self.watches.order(resource, Order::Close)
    }

    /// Ends the open watches of `resource` with 410 Gone, which forces a new list, and lets later
    /// ones pass. Returns how many there were.
    pub fn expire_watches(&self, resource: &str) -> usize {
        self.watches.govern(resource, Order::Expire, Flow::Pass)
    }
}
