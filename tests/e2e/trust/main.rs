//! CAs and the proxy change under a running cred-controller, with no restart and no loss of leadership.

mod bundles;
mod own_certificate;
mod proxy;

use testbed::{Aws, Controller, FAILURE, Rig};

/// An explicit mode, so that requests depend on nothing but the way to the cloud.
async fn rig() -> Rig<Aws> {
    let rig = Rig::start(Aws::start()).await;
    rig.set_mode("Mint").await;
    rig
}

async fn assert_still_in_its_first_term(controller: &Controller) {
    assert_eq!(controller.exited(), None);
    assert_eq!(controller.metric("keyturn_leader_terms_total").await.unwrap(), 1.0);
}
