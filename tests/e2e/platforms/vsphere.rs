//! Several vCenters, and an account that must never be locked.

use testbed::vsphere::{CURRENT, LEGACY};
use testbed::{Ca, Cloud, Data, Server, VSphere, object};

use crate::fixtures::*;
use crate::scenario::{Online, Scenario, a_refused_password_is_not_tried_again};

type Site = crate::fixtures::Site<VSphere>;

impl Online for VSphere {
    async fn withdraw(&self, root: &Data) {
        self.change_password(Self::user(root));
    }

    fn servers(&self) -> Vec<&Server> {
        vec![self.server(CURRENT), self.server(LEGACY)]
    }
}

#[tokio::test]
async fn vsphere_keeps_the_promises_and_locks_no_account() {
    let mut site = Site::start(VSphere::start(), "").await;
    each_vcenter_gets_one_login_and_one_logout(&site).await;
    Scenario::run(&mut site, false).await;

    let refused = site.cloud.refused_root().await;
    a_refused_password_is_not_tried_again(&mut site, &refused).await;
    let failures = site.cloud.failures(VSphere::user(&refused));
    assert_eq!(failures, 1, "the second vCenter is spared a password that the first refused");

    site.provision("app").await;
    a_refusal_counts_although_another_vcenter_is_in_trouble(&site).await;
    logins_whose_answer_is_lost_stop_short_of_a_lock(&site).await;
    a_target_is_replaced_whole_by_the_root_as_it_was_meant(&site).await;
    an_unknown_ca_holds_the_root_back_until_it_is_trusted(&site).await;

    site.set_mode("Mint").await;
    site.reports("app", FAILURE, "Mint is not supported on VSphere").await;
    site.root_annotated("passthrough").await;
    site.assert_nothing_leaked().await;
}

async fn each_vcenter_gets_one_login_and_one_logout(site: &Site) {
    for name in ["a", "b", "c"] {
        site.provision(name).await;
        site.remove(name).await;
    }
    let calls = site.cloud.faults().calls().into_iter().filter(|call| call.op != "Other");
    let calls: Vec<_> = calls.map(|call| format!("{} {}", call.op, call.detail)).collect();
    let (new, old) = ("/api/session", "/rest/com/vmware/cis/session");
    assert_eq!(
        calls,
        [format!("Login {new}"), format!("Logout {new}"), format!("Login {old}"), format!("Logout {old}")]
    );
    assert_eq!(site.cloud.open_sessions(), 0);
}

async fn a_refusal_counts_although_another_vcenter_is_in_trouble(site: &Site) {
    let (refused, outage) =
        (site.cloud.refused_root().await, site.cloud.faults().on("*").target(CURRENT).error(503, ""));
    site.set_root(&refused).await;
    let told = site.reports("app", FAILURE, &format!("vCenter {LEGACY}")).await;
    assert_eq!(told["reason"], "RootCredentialRefused");
    site.quiet().await;
    assert_eq!(site.cloud.failures(VSphere::user(&refused)), 1);
    outage.clear();
}

async fn logins_whose_answer_is_lost_stop_short_of_a_lock(site: &Site) {
    let (refused, loss) = (site.cloud.refused_root().await, site.cloud.faults().on("Login").lose_answer());
    site.set_root(&refused).await;
    site.reports("app", FAILURE, "logins got no answer").await;
    let failures = site.cloud.failures(VSphere::user(&refused));
    assert!((1..=3).contains(&failures), "{failures} logins failed");
    assert_eq!(site.held("app").await, site.root);
    loss.clear();
}

async fn a_target_is_replaced_whole_by_the_root_as_it_was_meant(site: &Site) {
    let mut root = site.cloud.new_root().await;
    root.retain(|key, _| key.starts_with(LEGACY));
    let throttle = site.cloud.faults().on("Login").times(1).throttle();
    site.set_root(&as_saved(&root)).await;
    assert_eq!(site.holds("app", &root).await, root);
    assert_eq!(throttle.hits(), 1);
}

async fn an_unknown_ca_holds_the_root_back_until_it_is_trusted(site: &Site) {
    let (before, root, ca) = (site.healthy("app").await, site.cloud.new_root().await, Ca::generate());
    site.cloud.server(CURRENT).set_certificate(&ca.issue(&[])).await;
    site.set_root(&root).await;
    site.reports("app", FAILURE, "trust vCenter's CA").await;
    assert_eq!(site.held("app").await, before);

    site.apply(object(
        "ConfigMap",
        "cco-trusted-ca",
        serde_json::json!({"data": {"ca-bundle.crt": ca.pem()}}),
    ))
    .await;
    site.holds("app", &root).await;
}
