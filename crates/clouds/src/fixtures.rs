//! What the tests of several clouds share.

use keyturn_common::api::RawJson;
use keyturn_common::api::request::CredentialsRequest;
use keyturn_common::gate::Gate;
use tokio::net::TcpSocket;

use crate::calls::Calls;
use crate::client::CloudHttp;
use crate::traits::Cluster;

pub fn request_with(provider_spec: serde_json::Value) -> CredentialsRequest {
    let mut request = request("team", "app");
    request.spec.provider_spec = Some(RawJson::new(&provider_spec));
    request
}

pub fn request(namespace: &str, name: &str) -> CredentialsRequest {
    let mut request = CredentialsRequest::default();
    (request.metadata.namespace, request.metadata.name) = (Some(namespace.into()), Some(name.into()));
    request
}

pub fn cluster(name: &str, uid: &str) -> Cluster {
    let mut cluster = Cluster { uid: uid.into(), ..Default::default() };
    cluster.infrastructure.infrastructure_name = name.into();
    cluster
}

pub fn calls() -> Calls {
    Calls::new(CloudHttp::new(Gate::default()))
}

/// A URL that refuses connections for as long as the socket lives.
pub fn closed_port() -> (TcpSocket, String) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("https://{}", socket.local_addr().unwrap());
    (socket, url)
}
