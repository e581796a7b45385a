//! What differs between clouds, and the HTTP client that reaches them.
//!
//! A new cloud is a folder that implements [`Platform`], and its arm in [`build`], which the compiler asks for
//! once [`Provider`] has its names. No folder imports from another, or from this file.

mod aws;
mod azure;
mod gcp;
mod kubevirt;
mod openstack;
mod ovirt;
mod vsphere;

pub mod calls;
pub mod client;
#[cfg(test)]
mod fixtures;
mod http;
mod issuers;
pub mod memo;
pub mod naming;
mod outage;
mod owner;
mod root_keys;
#[cfg(test)]
mod tests;
mod traits;
mod unanswered;
mod yaml;

use std::sync::Arc;

use keyturn_common::platform::Provider;

use crate::calls::Calls;
pub use crate::issuers::{Issuers, Site};
pub use crate::traits::*;

/// Each platform's own flags.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct CloudFlags {
    #[command(flatten)]
    gcp: gcp::GcpFlags,
    #[command(flatten)]
    azure: azure::AzureFlags,
    #[command(flatten)]
    vsphere: vsphere::VSphereFlags,
}

pub fn build(provider: Provider, cluster: Cluster, flags: &CloudFlags, calls: Calls) -> Arc<dyn Platform> {
    match provider {
        Provider::OpenStack => Arc::new(openstack::OpenStack::new(cluster, calls)),
        Provider::Aws => Arc::new(aws::Aws::new(cluster, calls)),
        Provider::Gcp => Arc::new(gcp::Gcp::new(cluster, &flags.gcp, calls)),
        Provider::Azure => Arc::new(azure::Azure::new(cluster, &flags.azure, calls)),
        Provider::VSphere => Arc::new(vsphere::VSphere::new(cluster, &flags.vsphere, calls)),
        Provider::Ovirt => Arc::new(ovirt::Ovirt),
        Provider::KubeVirt => Arc::new(kubevirt::KubeVirt),
    }
}
