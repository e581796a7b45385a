//! Rotation of minted keys. `lifecycle` and `crashes` run on every platform that mints.

mod aws_limits;
mod ccm;
mod crashes;
mod extras;
mod fixtures;
mod lifecycle;
mod overlap;
mod platforms;
mod settings;

use testbed::{ApiProxy, Aws, Gcp, OpenStack, Rig};

use crate::crashes::Successor;
use crate::platforms::Minting;

async fn rotation_holds_on<C: Minting>(cloud: impl Future<Output = C>, first: Successor) {
    let rig = Rig::start(cloud).await;
    rig.set_mode("Mint").await;
    let proxy = ApiProxy::start(&rig).await;
    let replicas = rig.cred_controller().via(&proxy.url());
    let leader = replicas.lead().await;
    lifecycle::all(&rig, &leader).await;
    crashes::at_every_step(&rig, &proxy, &replicas, leader, first).await;
}

#[tokio::test]
async fn keys_rotate_safely_on_aws() {
    rotation_holds_on(Aws::start(), Successor::Standby).await;
}

#[tokio::test]
async fn keys_rotate_safely_on_openstack() {
    rotation_holds_on(OpenStack::start(), Successor::SamePod).await;
}

#[tokio::test]
async fn keys_rotate_safely_on_gcp() {
    rotation_holds_on(Gcp::start(), Successor::Standby).await;
}

#[tokio::test]
async fn overlaps_settings_and_the_key_limit_are_honoured() {
    let rig = Rig::start(Aws::start()).await;
    rig.set_mode("Mint").await;
    let leader = rig.cred_controller().lead().await;
    overlap::all(&rig, &leader).await;
    aws_limits::all(&rig).await;
    extras::all(&rig).await;
    settings::all(&rig, &leader).await;
}
