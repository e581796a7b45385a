//! What an issuer's URL says: whether AWS could fetch it, and how it leads to the bucket.

use keyturn_common::text;
use url::{Host, Url};

/// The ends of names that no public DNS resolves.
const PRIVATE_NAMES: [&str; 7] = ["svc", "default", "local", "internal", "localdomain", "test", "invalid"];
/// IAM's limit.
const LONGEST: usize = 255;

/// How the issuer's URL leads to the bucket.
#[derive(Debug, PartialEq)]
pub struct Place {
    /// The URL is the bucket's own. Otherwise it is that of a folder or of a front such as CloudFront, and it is for
    /// the admin to say who may read the bucket.
    pub is_whole_bucket: bool,
    /// Empty, or it ends in a slash.
    pub folder: String,
    pub region: Option<String>,
}

/// The URL, or the end of a sentence that says why AWS cannot fetch it.
pub fn public(text: &str) -> Result<Url, &'static str> {
    let url = Url::parse(text).ok().filter(|_| text.starts_with("https://")).ok_or("is not an https URL")?;
    if text.contains(['?', '#', '@', '$', '*']) || !text.chars().all(|c| c.is_ascii_graphic()) {
        return Err("has a user, a query or a character that AWS does not take");
    }
    if text.len() > LONGEST {
        return Err("is longer than 255 characters");
    }
    // Whether STS shares the loopback interface is for IAM to say: it refuses a provider that it cannot reach.
    let is_private = match url.host() {
        Some(Host::Domain("localhost")) => false,
        Some(Host::Domain(name)) => {
            name.trim_end_matches('.').rsplit_once('.').is_none_or(|(_, end)| PRIVATE_NAMES.contains(&end))
        }
        Some(Host::Ipv4(address)) => address.is_private() || address.is_link_local(),
        Some(Host::Ipv6(address)) => address.is_unique_local() || address.is_unicast_link_local(),
        None => true,
    };
    if is_private { Err("cannot be reached from the internet") } else { Ok(url) }
}

/// The place, or the end of a sentence that says why the URL cannot lead to this bucket.
pub fn place(url: &Url, bucket: &str) -> Result<Place, String> {
    let path = url.path().trim_matches('/');
    let (is_direct, folder, region) = match url.domain().and_then(s3_host) {
        None => (false, path, None),
        Some((named, region)) => {
            let (named, folder) = match named.as_str() {
                "" => path.split_once('/').unwrap_or((path, "")),
                named => (named, path),
            };
            if named != bucket {
                return Err(format!("is in bucket {}, and --oidc-bucket is {bucket}", text::quoted(named)));
            }
            (true, &path[path.len() - folder.len()..], region)
        }
    };
    if !folder.is_empty() && !is_plain_path(folder) {
        return Err("has a path with other characters than letters, digits and -._/".into());
    }
    let folder = if folder.is_empty() { String::new() } else { format!("{folder}/") };
    Ok(Place { is_whole_bucket: is_direct && folder.is_empty(), folder, region })
}

/// Whether the path is the same as a URL's and as an object's name.
pub fn is_plain_path(path: &str) -> bool {
    path.chars().all(|c| c.is_ascii_alphanumeric() || "-._/".contains(c))
        && path.split('/').all(|part| !matches!(part, "" | "." | ".."))
}

/// The bucket, which is empty if the path names it, and the region, if the host is one of S3's.
fn s3_host(host: &str) -> Option<(String, Option<String>)> {
    let ends = [".amazonaws.com", ".amazonaws.com.cn", ".amazonaws.eu"];
    let labels: Vec<&str> = ends.iter().find_map(|end| host.strip_suffix(end))?.split('.').collect();
    let at = labels.iter().rposition(|label| *label == "s3" || label.starts_with("s3-"))?;
    let region = match labels[at + 1..].last() {
        Some(region) => Some(*region),
        None => labels[at].strip_prefix("s3-"),
    };
    Some((labels[..at].join("."), region.map(str::to_owned)))
}

/// The bucket's own address.
pub fn of_bucket(bucket: &str, service: &str, region: &str) -> String {
    let ends = [
        ("cn-", "amazonaws.com.cn"),
        ("eusc-", "amazonaws.eu"),
        ("us-iso-", "c2s.ic.gov"),
        ("us-isob-", "sc2s.sgov.gov"),
        ("us-isof-", "csp.hci.ic.gov"),
        ("eu-isoe-", "cloud.adc-e.uk"),
    ];
    let end = ends.iter().find(|(start, _)| region.starts_with(start)).map_or("amazonaws.com", |it| it.1);
    format!("https://{bucket}.{service}.{region}.{end}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_issuer_that_aws_cannot_fetch_is_refused() {
        for url in [
            "kubernetes/serviceaccount",
            "http://oidc.example.com",
            "https://kubernetes",
            "https://kubernetes.default.svc",
            "https://kubernetes.default.svc.cluster.local",
            "https://10.0.0.1:6443",
            "https://169.254.0.1",
            "https://[fd00::1]",
            "https://oidc.example.com/?a=b",
            "https://me@oidc.example.com",
            "https://oidc.example.com/${aws:username}",
        ] {
            assert!(public(url).is_err(), "{url}");
        }
        assert!(public("https://oidc.example.com/id/1/").is_ok());
    }

    #[test]
    fn only_the_buckets_own_address_makes_it_ours_to_open() {
        for (url, expected) in [
            ("https://b.s3.eu-west-2.amazonaws.com", Some((true, "", Some("eu-west-2")))),
            ("https://b.s3-eu-west-1.amazonaws.com/", Some((true, "", Some("eu-west-1")))),
            ("https://b.s3.dualstack.cn-north-1.amazonaws.com.cn", Some((true, "", Some("cn-north-1")))),
            ("https://b.s3.amazonaws.com", Some((true, "", None))),
            ("https://s3.us-east-2.amazonaws.com/b", Some((true, "", Some("us-east-2")))),
            ("https://s3.amazonaws.com/b/prod/1", Some((false, "prod/1/", None))),
            ("https://d1.cloudfront.net", Some((false, "", None))),
            ("https://b.s3.amazonaws.com.example.com", Some((false, "", None))),
            ("https://other.s3.amazonaws.com/b", None),
            ("https://b.s3.amazonaws.com/a%20b", None),
        ] {
            let found = place(&public(url).unwrap(), "b").ok();
            let found = found.as_ref().map(|it| (it.is_whole_bucket, &*it.folder, it.region.as_deref()));
            assert_eq!(found, expected, "{url}");
        }
    }
}
