//! The built controllers go on from what earlier releases stored, as captured in `tests/fixtures`.

mod keys;
mod others;

use testbed::stored::Fixture;
use testbed::{Cluster, paths};

async fn load(cluster: &Cluster, name: &str) -> Fixture {
    Fixture::read(&paths::repo().join("tests/fixtures/format-1"), name).load(cluster).await
}
