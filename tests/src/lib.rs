//! The local cluster and its clouds. Nothing here links the controllers: tests run their binaries.
//!
//! Setting up and writing panic on failure. Reading returns errors, to fit in [`eventually`].

mod api_proxy;
pub mod aws;
pub mod azure;
mod ccm;
pub mod chaos;
mod cloud;
mod cluster;
mod connect_proxy;
mod controller;
mod faults;
pub mod federation;
mod form_only;
pub mod gcp;
pub mod install;
pub mod issuer;
pub mod kubelet;
mod leaks;
pub mod openshift;
pub mod openstack;
pub mod paths;
mod port;
pub mod process;
pub mod prometheus;
mod reaper;
mod rig;
pub mod server;
mod shell;
pub mod stored;
mod tls;
pub mod vsphere;
mod wait;
pub mod workload;

pub use api_proxy::{ApiProxy, Flow};
pub use aws::{Aws, AwsKey};
pub use azure::Azure;
pub use ccm::{Calls, SampleCcm};
pub use cloud::{Cloud, Identity};
pub use cluster::{
    ApiCall, ApiError, Cluster, ClusterBuilder, Data, HOME, condition, data, data_of, key_of, object,
};
pub use connect_proxy::ConnectProxy;
pub use controller::{Controller, ControllerBuilder, metric};
pub use faults::{Call, Checkpoint, Dialect, Faults, Rule, RuleBuilder};
pub use form_only::FormOnly;
pub use gcp::Gcp;
pub use install::Install;
pub use issuer::{Issuer, TokenFault};
pub use kubelet::Kubelet;
pub use leaks::Evidence;
pub use openstack::OpenStack;
pub use port::Port;
pub use process::{Process, Signal};
pub use prometheus::Prometheus;
pub use rig::{APP, Activity, CLUSTER_NAME, FAILURE, REQUEST, ROOT_RECORD, Request, Rig};
pub use server::Server;
pub use shell::{PLUGIN, Ran, Shell};
pub use tls::{Ca, Certificate, http_client};
pub use vsphere::VSphere;
pub use wait::{PATIENCE, eventually, quiet, within};
