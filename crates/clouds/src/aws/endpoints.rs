//! Where IAM, STS and S3 are called, and for which region the calls are signed.

use keyturn_common::api::config::AwsStatus;
use keyturn_rules::failure::{Cause, Result};
use url::Url;

const DEFAULT_REGION: &str = "us-east-1";
const GLOBAL_STS: &str = "sts.amazonaws.com";
const FIPS: &str = "AWS_USE_FIPS_ENDPOINT";

#[derive(Clone, Copy, PartialEq)]
pub enum Service {
    Iam,
    Sts,
    S3,
}

/// What an SDK client is told. Without a URL, it derives the host and the signing region from the rest.
#[derive(Clone)]
pub struct Endpoint {
    pub url: Option<String>,
    pub region: String,
    pub is_fips: bool,
}

impl Endpoint {
    pub fn of(
        service: Service,
        settings: &AwsStatus,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Self> {
        let name = match service {
            Service::Iam => "IAM",
            Service::Sts => "STS",
            Service::S3 => "S3",
        };
        let listed = settings.service_endpoints.iter().find(|entry| entry.name.eq_ignore_ascii_case(name));
        let urls = [
            listed.map(|entry| entry.url.clone()),
            variable(&format!("AWS_ENDPOINT_URL_{name}")),
            variable("AWS_ENDPOINT_URL"),
        ];
        let url = urls.into_iter().flatten().map(|url| url.trim().to_owned()).find(|url| !url.is_empty());
        let wants_fips = match variable(FIPS).unwrap_or_default().trim().to_ascii_lowercase().as_str() {
            "true" => true,
            "false" | "" => false,
            _ => return Err(Cause::Blocked.because(format!("variable {FIPS} must be true or false"))),
        };
        let own = if settings.region.is_empty() { DEFAULT_REGION } else { &settings.region };
        // Given a URL, the SDK signs for the region as it is, and each endpoint accepts only one.
        let region = match (&url, service) {
            (None, _) | (_, Service::S3) => own.to_owned(),
            (Some(_), Service::Iam) => iam_region(own).to_owned(),
            (Some(url), Service::Sts) => sts_region(url).unwrap_or_else(|| own.to_owned()),
        };
        Ok(Self { is_fips: wants_fips && url.is_none(), url, region })
    }
}

/// The region in which the partition of `region` keeps IAM.
fn iam_region(region: &str) -> &'static str {
    let partitions = [
        ("cn-", "cn-north-1"),
        ("us-gov-", "us-gov-west-1"),
        ("us-iso-", "us-iso-east-1"),
        ("us-isob-", "us-isob-east-1"),
        ("us-isof-", "us-isof-south-1"),
        ("eu-isoe-", "eu-isoe-west-1"),
        ("eusc-", "eusc-de-east-1"),
    ];
    let found = partitions.into_iter().find(|(prefix, _)| region.starts_with(prefix));
    found.map_or(DEFAULT_REGION, |(_, iam)| iam)
}

/// The region that the host names, as in `vpce-1.sts.eu-west-2.vpce.amazonaws.com`.
fn sts_region(url: &str) -> Option<String> {
    let url = Url::parse(url).ok()?;
    let host = url.domain()?.trim_end_matches('.');
    if host == GLOBAL_STS {
        return Some(DEFAULT_REGION.to_owned());
    }
    let label = host.split('.').skip_while(|label| !matches!(*label, "sts" | "sts-fips")).nth(1)?;
    let (area, number) = label.rsplit_once('-')?;
    let is_compass = ["north", "south", "east", "west", "central"].iter().any(|point| area.ends_with(point));
    (is_compass && area.contains('-') && number.parse::<u8>().is_ok()).then(|| label.to_owned())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn iam_is_signed_for_one_region_of_each_partition() {
        let regions = ["eu-west-2", "cn-northwest-1", "us-gov-east-1", "us-iso-west-1", "us-isob-west-1"];
        let expected = ["us-east-1", "cn-north-1", "us-gov-west-1", "us-iso-east-1", "us-isob-east-1"];
        assert_eq!(regions.map(iam_region), expected);
    }

    #[test]
    fn sts_is_signed_for_the_region_that_its_host_names() {
        for (url, region) in [
            ("https://sts.amazonaws.com", Some("us-east-1")),
            ("https://STS.amazonaws.com.:443/", Some("us-east-1")),
            ("https://sts.ap-southeast-2.amazonaws.com", Some("ap-southeast-2")),
            ("https://sts-fips.us-gov-east-1.api.aws", Some("us-gov-east-1")),
            ("https://vpce-0a-b1.sts.eu-central-1.vpce.amazonaws.com", Some("eu-central-1")),
            ("https://sts.our-gateway-1.example.com", None),
            ("https://127.0.0.1:4566", None),
        ] {
            assert_eq!(sts_region(url).as_deref(), region, "{url}");
        }
    }

    #[test]
    fn a_fips_setting_that_is_neither_true_nor_false_is_refused() {
        let endpoint =
            Endpoint::of(Service::Iam, &AwsStatus::default(), |name| (name == FIPS).then(|| "yes".into()));
        assert!(endpoint.is_err_and(|failure| failure.message.contains(FIPS)));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn only_the_host_names_a_region(noise in r"(sts|\.|us-west-2|sts\.amazonaws\.com|[-:%é 1]){0,8}") {
            for url in [format!("https://proxy.test/{noise}"), format!("https://{noise}@proxy.test")] {
                prop_assert_eq!(sts_region(&url), None);
            }
        }
    }
}
