//! Which proxy, if any, a URL goes through. `NO_PROXY` reads as it does in Go, but loopback is not exempt.

use std::net::IpAddr;

use ipnet::IpNet;
use keyturn_common::api::config::ProxyStatus;
use url::{Host, Url};

/// The settings as given. The URLs may hold passwords, so this has no `Debug`.
#[derive(Clone, Default, PartialEq)]
pub struct Proxies {
    pub https: String,
    pub http: String,
    pub no_proxy: String,
}

impl Proxies {
    pub fn from_environment() -> Self {
        let variable = |name: &str| {
            let values =
                [name.to_owned(), name.to_lowercase()].map(|name| std::env::var(name).unwrap_or_default());
            values.into_iter().find(|value| !value.is_empty()).unwrap_or_default()
        };
        Self { https: variable("HTTPS_PROXY"), http: variable("HTTP_PROXY"), no_proxy: variable("NO_PROXY") }
    }

    /// The cluster's settings, if it has any.
    pub fn of_cluster(status: &ProxyStatus) -> Option<Self> {
        let ProxyStatus { https_proxy: https, http_proxy: http, no_proxy } = status.clone();
        (!https.is_empty() || !http.is_empty()).then_some(Self { https, http, no_proxy })
    }

    /// Gives the proxy for a URL. One that cannot be read is an error: going around it is not what the admin meant.
    pub(super) fn router(&self) -> Result<impl Fn(&Url) -> Option<Url> + use<>, String> {
        let (https, http) = (parse(&self.https, "HTTPS")?, parse(&self.http, "HTTP")?);
        let no_proxy = self.no_proxy.to_ascii_lowercase();
        Ok(move |url: &Url| {
            let proxy = if url.scheme() == "https" { &https } else { &http };
            let mut entries = no_proxy.split([',', ' ', '\n', '\t']);
            proxy.clone().filter(|_| !entries.any(|entry| exempts(entry.trim(), url)))
        })
    }
}

fn parse(setting: &str, name: &str) -> Result<Option<Url>, String> {
    let url = match setting.trim() {
        "" => return Ok(None),
        text if text.contains("://") => Url::parse(text),
        text => Url::parse(&format!("http://{text}")),
    };
    let url = url.ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.map(Some).ok_or_else(|| format!("the {name} proxy setting is not an http:// or https:// URL"))
}

/// Whether one entry of `NO_PROXY` covers the URL. One that cannot be read covers nothing.
fn exempts(entry: &str, url: &Url) -> bool {
    let hosts = match entry.rsplit_once(':').filter(|_| network(entry).is_none()) {
        Some((hosts, port)) if port.parse().ok() == url.port_or_known_default() => hosts,
        Some(_) => return false,
        None => entry,
    };
    match (network(hosts), url.host()) {
        _ if hosts == "*" => true,
        (Some(network), Some(Host::Ipv4(address))) => network.contains(&IpAddr::from(address)),
        (Some(network), Some(Host::Ipv6(address))) => network.contains(&IpAddr::from(address)),
        (None, Some(Host::Domain(host))) => is_in_domain(host.trim_end_matches('.'), hosts),
        _ => false,
    }
}

fn network(text: &str) -> Option<IpNet> {
    let text = text.trim_matches(['[', ']']);
    text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from))
}

/// `example.com` covers itself and its subdomains; `.example.com` only those.
fn is_in_domain(host: &str, domain: &str) -> bool {
    let name = domain.trim_start_matches('*').trim_matches('.');
    host.ends_with(&format!(".{name}")) || host == name && !domain.starts_with(['.', '*'])
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn is_direct(no_proxy: &str, url: &str) -> bool {
        let proxies =
            Proxies { https: "user:pw@proxy:3128".into(), no_proxy: no_proxy.into(), ..Default::default() };
        proxies.router().unwrap()(&url.parse().unwrap()).is_none()
    }

    #[test]
    fn no_proxy_matches_suffixes_networks_and_ports() {
        for (no_proxy, url, direct) in [
            ("", "https://iam.example.com", false),
            ("*", "https://iam.example.com", true),
            ("other, Example.com", "https://iam.example.com", true),
            ("example.com", "https://example.com", true),
            (".example.com", "https://example.com", false),
            ("*.example.com", "https://iam.example.com", true),
            ("example.com", "https://badexample.com", false),
            ("example.com:8443", "https://example.com", false),
            ("example.com:443", "https://example.com", true),
            ("10.0.0.0/8", "https://10.2.3.4:5000", true),
            ("10.0.0.0/8", "https://11.2.3.4", false),
            ("fd00::/8", "https://[fd00::1]", true),
            ("[::1]:443", "https://[::1]", true),
        ] {
            assert_eq!(is_direct(no_proxy, url), direct, "{no_proxy} {url}");
        }
    }

    #[test]
    fn a_bad_proxy_url_is_an_error_that_hides_its_password() {
        let error =
            Proxies { https: "ftp://user:hush@proxy".into(), ..Default::default() }.router().err().unwrap();
        assert!(error.contains("HTTPS proxy") && !error.contains("hush"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn noise_neither_exempts_a_host_nor_hides_a_good_entry(noise in "[a-f0-9.:/,\\[\\] é-]{0,30}") {
            let with_entry = format!("{noise},host.test");
            prop_assert!(!is_direct(&noise, "https://host.test"));
            prop_assert!(is_direct(&with_entry, "https://host.test"));
        }
    }
}
