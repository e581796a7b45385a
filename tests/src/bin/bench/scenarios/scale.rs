//! The bulk work at its usual size and at a multiple of it. The samples of a measure alternate between the two.

use std::time::Instant;

use testbed::{Aws, Cloud, Controller, HOME, Rig, Signal};

use super::passthrough::{Written, assert_copied, replay, with_requests};
use super::status::falsify_version;
use crate::bench::{
    Bench, DEPLOYMENTS, REQUESTS, SECRETS, consumer, create_numbered, create_requests, create_unrelated,
    idle, rig, serve, unaudited,
};
use crate::feed::Feed;
use crate::usage::{cpu_seconds, peak_mib, server_cpu};

/// Name, unit and description.
pub const MEASURES: &[(&str, &str, &str)] = &[
    ("scale-requests", "", "**Passthrough requests**"),
    ("scale-unrelated", "", "Unrelated Secrets of 2 KB"),
    ("scale-copy", "s", "From start to all Secrets"),
    ("scale-new-root", "s", "A new root reaches them all"),
    ("scale-overtake", "s", "Meanwhile, a new request to its Secret"),
    ("scale-repair", "s", "Meanwhile, a wrong version repaired"),
    ("scale-new-root-floor", "s", "A plain client making the new root's writes"),
    ("scale-server-cpu", "s", "CPU time, kube-apiserver and etcd"),
    ("scale-cred-cpu", "s", "CPU time, cred-controller"),
    ("scale-status-cpu", "s", "CPU time, status-controller"),
    ("scale-cred-peak", "MiB", "Peak memory, cred-controller"),
    ("scale-status-peak", "MiB", "Peak memory, status-controller"),
    ("scale-operator", "KiB", "Size of the ClusterOperator"),
    ("scale-restart", "s", "From a restart to a new request's Secret"),
    ("scale-restart-changes", "", "Changes to the old requests and their Secrets after it"),
    ("scale-workloads", "", "**Followed workloads**, among the same Secrets"),
    ("scale-baselines", "s", "From start to all baselines"),
    ("scale-stamps", "s", "A Secret that all use changed, until all templates have"),
    ("scale-restarter-cpu", "s", "CPU time, ccm-restarter"),
    ("scale-restarter-peak", "MiB", "Peak memory, ccm-restarter"),
    ("scale-minted", "", "**Minted requests**, all in order when cred-controller restarts"),
    ("scale-resync-overtake", "s", "During the resync, a new request to its minted Secret"),
    ("scale-resync-reads", "", "Cloud reads for the old requests"),
    ("scale-resync-cloud", "", "Cloud writes for them"),
    ("scale-resync-cluster", "", "Changes to them and their Secrets"),
];

pub async fn run(bench: &Bench, times: usize) {
    for size in [1, times].repeat(bench.repeats) {
        let rig = with_requests(1_000 * size).await;
        create_unrelated(&rig, 5_000 * size, 2_000).await;
        bench.record("scale-unrelated", (5_000 * size) as f64);
        copy(bench, &rig, 1_000 * size).await;
        restart(bench, &rig).await;
        let new_root = Written::read(&rig).await.new_root();
        bench.record("scale-new-root-floor", replay(&rig, 1_000 * size, new_root).await);
        follow(bench, &rig, 200 * size).await;
        drop(rig);
        resync(bench, 100 * size).await;
    }
}

fn record_usage(bench: &Bench, name: &str, controller: &Controller) {
    bench.record(&format!("scale-{name}-cpu"), cpu_seconds(controller.pid()));
    bench.record(&format!("scale-{name}-peak"), peak_mib(controller.pid()));
}

async fn copy(bench: &Bench, rig: &Rig<Aws>, count: usize) {
    bench.record("scale-requests", count as f64);
    let (mut secrets, root) = (Feed::metadata(rig, SECRETS).await, rig.cloud.new_root().await);
    let cpu_before = server_cpu(rig);
    let status = bench.status(rig).start().await;
    let cred = bench.cred(rig).start().await;
    bench.time("scale-copy", cred.started(), secrets.several("bulk-", count).await);
    idle(&cred).await;

    let mut early = Feed::metadata(rig, SECRETS).await;
    let began = Instant::now();
    rig.set_root(&root).await;
    early.several("bulk-", count / 20).await;
    bench.time("scale-overtake", Instant::now(), serve(rig, &mut early, "urgent").await);
    drop(early);
    falsify_version(bench, rig, "scale-repair").await;
    bench.time("scale-new-root", began, secrets.several("bulk-", count).await);
    idle(&cred).await;

    bench.record("scale-server-cpu", server_cpu(rig) - cpu_before);
    record_usage(bench, "cred", &cred);
    record_usage(bench, "status", &status);
    let operator = rig.get("ClusterOperator", "cloud-credential").await.expect("read the ClusterOperator");
    bench.record("scale-operator", operator.to_string().len() as f64 / 1024.0);
    assert_copied(rig, &root, count + 1).await;
    cred.stop(Signal::TERM).await;
}

async fn restart(bench: &Bench, rig: &Rig<Aws>) {
    let mut feeds = [Feed::metadata(rig, SECRETS).await, Feed::metadata(rig, REQUESTS).await];
    let mut secrets = Feed::metadata(rig, SECRETS).await;
    rig.create(rig.request("waiting").0).await;
    let cred = bench.cred(rig).start().await;
    bench.time("scale-restart", cred.started(), secrets.named("waiting").await);
    idle(&cred).await;
    let changes: usize = feeds.iter_mut().map(|feed| feed.drain("bulk-")).sum();
    bench.record("scale-restart-changes", changes as f64);
}

/// Each workload reads a Secret of its own and one that all share. None has pods.
async fn follow(bench: &Bench, rig: &Rig<Aws>, count: usize) {
    bench.record("scale-workloads", count as f64);
    rig.put_secret("app/shared", [("key", "first")]).await;
    create_numbered(rig, DEPLOYMENTS, &consumer("app-#", &["shared", "unrelated-#"], "key"), count).await;
    let mut records = Feed::metadata(rig, &format!("/api/v1/namespaces/{HOME}/configmaps")).await;
    let restarter = bench.restarter(rig).start().await;
    bench.time("scale-baselines", restarter.started(), records.several("", count).await);
    drop(records);
    idle(&restarter).await;

    let mut deployments = Feed::metadata(rig, DEPLOYMENTS).await;
    let began = Instant::now();
    rig.put_secret("app/shared", [("key", "second")]).await;
    bench.time("scale-stamps", began, deployments.several("app-", count).await);
    idle(&restarter).await;
    record_usage(bench, "restarter", &restarter);
}

async fn resync(bench: &Bench, count: usize) {
    bench.record("scale-minted", count as f64);
    let rig = rig(unaudited()).await;
    create_requests(&rig, count).await;
    let mut secrets = Feed::metadata(&rig, SECRETS).await;
    let first = bench.cred(&rig).start().await;
    secrets.several("bulk-", count).await;
    idle(&first).await;
    first.stop(Signal::TERM).await;

    let (mut old_secrets, mut requests) =
        (Feed::metadata(&rig, SECRETS).await, Feed::metadata(&rig, REQUESTS).await);
    let earlier = rig.cloud.faults().count("*");
    let under_way = rig.cloud.faults().on("*").target("bulk-").delay(std::time::Duration::ZERO);
    let second = bench.cred(&rig).start().await;
    under_way.hit(1).await;
    bench.time("scale-resync-overtake", Instant::now(), serve(&rig, &mut secrets, "urgent").await);
    idle(&second).await;

    let calls = rig.cloud.faults().calls_after(earlier);
    let old =
        |write| calls.iter().filter(|call| call.write == write && call.target.contains("bulk-")).count();
    bench.record("scale-resync-reads", old(false) as f64);
    bench.record("scale-resync-cloud", old(true) as f64);
    bench.record("scale-resync-cluster", (old_secrets.drain("bulk-") + requests.drain("bulk-")) as f64);
}
