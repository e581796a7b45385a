//! Kubernetes clients on which every call has a deadline and every write passes the gate.

use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use http::{Method, Request, Response, StatusCode, Uri};
use hyper::rt::{Read, Write};
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_timeout::TimeoutConnector;
use hyper_util::client::legacy;
use hyper_util::client::legacy::connect::{Connection, HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::{Body, ConfigExt};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use rustls::ClientConfig;
use tower::{BoxError, Service, ServiceBuilder};

use crate::gate::Gate;
use crate::trust::{Trusted, Verifier};
use crate::tunnel;

/// Shorter than the default margin between the renew deadline and the Lease's expiry.
pub const WRITE_DEADLINE: Duration = Duration::from_secs(15);
const READ_DEADLINE: Duration = Duration::from_secs(30);
const THROTTLE_RETRIES: u32 = 3;

/// A client with no gate and no retries, from the given kubeconfig, else `KUBECONFIG`, else the pod.
pub async fn connect(kubeconfig: Option<&Path>) -> anyhow::Result<Client> {
    build(&configure(kubeconfig).await?).context("cannot build a Kubernetes client")
}

/// Like [`connect`], but to one of the API servers, and for reading only. It must prove the usual name.
pub async fn connect_to(kubeconfig: Option<&Path>, server: SocketAddr) -> anyhow::Result<Client> {
    let mut config = configure(kubeconfig).await?;
    let host = config.cluster_url.host().unwrap_or_default().trim_matches(['[', ']']).to_owned();
    // An API server may choose its certificate by the name that is asked for, and an address is never sent as one.
    let is_service = host.parse::<IpAddr>().is_ok_and(|address| !address.is_loopback())
        && std::env::var("KUBERNETES_SERVICE_HOST").is_ok_and(|service| service == host);
    config.tls_server_name.get_or_insert(if is_service { "kubernetes.default.svc".to_owned() } else { host });
    config.cluster_url = format!("https://{server}").parse()?;
    build(&config).context("cannot build a Kubernetes client")
}

async fn configure(kubeconfig: Option<&Path>) -> anyhow::Result<Config> {
    let mut config = match kubeconfig {
        Some(path) => {
            let context = || format!("cannot use the kubeconfig {}", path.display());
            let file = Kubeconfig::read_from(path).map_err(without_contents).with_context(context)?;
            Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await.with_context(context)?
        }
        None if std::env::var_os("KUBECONFIG").is_some_and(|paths| !paths.is_empty()) => {
            let loaded = Config::from_kubeconfig(&KubeConfigOptions::default()).await;
            loaded.map_err(without_contents).context("cannot use KUBECONFIG")?
        }
        None => match Config::incluster() {
            Ok(config) => config,
            Err(_) => Config::from_kubeconfig(&KubeConfigOptions::default())
                .await
                .map_err(without_contents)
                .context("no cluster found: set KUBECONFIG or --kubeconfig, or run in a pod")?,
        },
    };
    config.default_retry = false;
    config.connect_timeout = Some(Duration::from_secs(10));
    // HTTPS_PROXY is for cloud traffic, but kube also applies it to a kubeconfig's server.
    config.proxy_url.take_if(|url| is_from_environment(url));
    Ok(config)
}

/// Whether this proxy is the one that `HTTPS_PROXY` names.
pub fn is_from_environment(url: &Uri) -> bool {
    ["HTTPS_PROXY", "https_proxy"]
        .iter()
        .filter_map(|name| std::env::var(name).ok())
        .any(|value| value.parse::<Uri>().is_ok_and(|proxy| proxy == *url))
}

/// kube's own client has no place for our verifier, and leaves Nagle's algorithm on. The first request of a connection
/// then waits until the server acknowledges the end of the TLS handshake, which Linux delays by 40 ms. Each watch
/// takes a new connection.
pub fn build(config: &Config) -> anyhow::Result<Client> {
    let (mut tcp, tls) = (HttpConnector::new(), tls(config)?);
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    let Some(proxy) = &config.proxy_url else { return over(tcp, tls, config) };
    let to_proxy = HttpsConnectorBuilder::new().with_tls_config(tls.clone()).https_or_http().enable_http1();
    let tunnel = tunnel::through(&proxy.to_string(), &config.cluster_url, to_proxy.wrap_connector(tcp));
    over(tunnel.context("proxy-url is not an http:// or https:// URL")?, tls, config)
}

fn tls(config: &Config) -> anyhow::Result<ClientConfig> {
    let mut tls = config.rustls_client_config()?;
    let verifier = match (&config.root_cert_file, &config.root_cert) {
        _ if config.accept_invalid_certs => return Ok(tls),
        (Some(path), _) => Verifier::of_file(path)?,
        (None, Some(certificates)) => Verifier::new(Trusted::default().with(certificates)),
        (None, None) => Verifier::new(Trusted::system()),
    };
    tls.dangerous().set_certificate_verifier(Arc::new(verifier));
    Ok(tls)
}

fn over<C>(transport: C, tls: ClientConfig, config: &Config) -> anyhow::Result<Client>
where
    C: Service<Uri> + Clone + Send + Sync + 'static,
    C::Response: Connection + Read + Write + Send + Unpin + 'static,
    C::Future: Send + 'static,
    C::Error: Into<BoxError>,
{
    let mut https = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
    if let Some(name) = config.tls_server_name.clone() {
        https = https.with_server_name_resolver(FixedServerNameResolver::new(name.try_into()?));
    }
    let mut connector = TimeoutConnector::new(https.enable_http1().wrap_connector(transport));
    connector.set_connect_timeout(config.connect_timeout);
    connector.set_read_timeout(config.read_timeout);
    connector.set_write_timeout(config.write_timeout);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(legacy::Builder::new(TokioExecutor::new()).pool_timer(TokioTimer::new()).build(connector));
    Ok(Client::new(service, &config.default_namespace))
}

/// A YAML error quotes the lines around it, and those may hold a token.
pub fn without_contents(error: kube::config::KubeconfigError) -> anyhow::Error {
    anyhow::anyhow!("{}", error.to_string().lines().next().unwrap_or_default())
}

/// The client that controllers use.
pub fn gated(client: Client, gate: Gate) -> Client {
    let namespace = client.default_namespace().to_owned();
    let service = tower::service_fn(move |request| call(client.clone(), gate.clone(), request));
    Client::new(service, namespace)
}

async fn call(client: Client, gate: Gate, request: Request<Body>) -> Result<Response<Body>, BoxError> {
    if request.uri().query().is_some_and(|query| query.split('&').any(|pair| pair == "watch=true")) {
        return Ok(tokio::time::timeout(READ_DEADLINE, client.send(request)).await??);
    }
    let (head, body) = request.into_parts();
    let body = body.collect_bytes().await?;
    // To an eviction, 429 is the disruption budget's answer and not throttling.
    let mut retries = if head.uri.path().ends_with("/eviction") { 0 } else { THROTTLE_RETRIES };
    loop {
        let request = Request::from_parts(head.clone(), Body::from(body.clone()));
        let response = match head.method {
            Method::GET => whole(client.clone(), request, READ_DEADLINE).await?,
            _ => gate.write(whole(client.clone(), request, WRITE_DEADLINE)).await??,
        };
        if response.status() != StatusCode::TOO_MANY_REQUESTS || retries == 0 {
            return Ok(response);
        }
        retries -= 1;
        let asked =
            response.headers().get(http::header::RETRY_AFTER).and_then(|v| v.to_str().ok()?.parse().ok());
        tokio::time::sleep(Duration::from_secs(asked.unwrap_or(1).min(10))).await;
    }
}

/// The deadline covers the answer's body too.
async fn whole(
    client: Client,
    request: Request<Body>,
    deadline: Duration,
) -> Result<Response<Body>, BoxError> {
    let exchange = async {
        let (head, body) = client.send(request).await?.into_parts();
        Ok(Response::from_parts(head, Body::from(body.collect_bytes().await?)))
    };
    tokio::time::timeout(deadline, exchange).await?
}
