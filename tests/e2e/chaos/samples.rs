//! A sample of the fault points that `make chaos` runs.
//!
//! The points were drawn with seed 7. They are named here, since timing can add an Event to a
//! recording, and the same seed would then draw other points.

use testbed::chaos::{Choice, Report, RestarterLane, Subject, explore, explore_restarter};
use testbed::{Aws, Gcp, OpenStack};

fn choice(group: &str, points: &[&str]) -> Choice {
    Choice { patterns: points.iter().map(|point| format!("{group}/{point}")).collect(), ..Choice::default() }
}

async fn run<C: Subject>(points: &[&str]) {
    assert_passed(points, explore::<C>(1, &choice(C::NAME, points)).await);
}

fn assert_passed(points: &[&str], report: Report) {
    let broken: Vec<_> = report.breaches.iter().map(|(name, _)| name).collect();
    assert!(broken.is_empty(), "replay each of {broken:?} with `make chaos ARGS=NAME`");
    // Timing decides whether an Event is recorded, and which write is the middle one.
    let certain =
        points.iter().filter(|point| !point.contains("event") && !point.contains("watches")).count();
    assert!(report.passed >= certain, "a write was not made: {report:?}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_sample_of_faults_breaks_no_promise_on_aws() {
    run::<Aws>(&[
        "restart/update-lease.2/watches-lag",
        "restart/update-lease.2/kill-before",
        "rotate/delete-access-key.1/kill-before",
        "rotate/patch-record.2/kill-after",
        "rotate/create-event.3/kill-after",
        // Not drawn: a key that was disabled or enabled, with nothing yet on record.
        "disable/update-access-key.1/kill-after",
        "reenable/update-access-key.1/lost-answer",
        // Not drawn: the second write of a version change must follow a first that went unanswered.
        "version/patch-clusteroperators-status.1/lost-answer",
    ])
    .await;
}

/// Not drawn: in each, the write on which the life cycle turns.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_sample_of_faults_breaks_no_promise_with_shards_tokens_or_another_mode() {
    run::<Aws>(&[
        "hand-over/patch-request.1/kill-after",
        "to-tokens/delete-user.1/lost-answer",
        "default-mode-mint/create-access-key.1/kill-after",
        "from-manual/patch-secret.1/kill-before",
        "beside-rotate/create-access-key.1/kill-after",
    ])
    .await;
}

/// Not drawn: in each, a write to AWS of which Keyturn never learns the outcome.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_sample_of_faults_leaks_no_role_provider_or_user_and_refuses_no_call() {
    run::<Aws>(&[
        "publish-issuer/create-open-id-connect-provider.1/kill-after",
        "first-role/create-role.1/kill-after",
        "role-to-keys/create-access-key.1/kill-after",
        "keys-to-role/create-role.1/lost-answer",
        "delete-role/delete-role-policy.1/kill-after",
        "keyless-first-role/put-role-policy.1/kill-before",
    ])
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_sample_of_faults_breaks_no_promise_on_gcp() {
    run::<Gcp>(&[
        "mint/create-role.1/kill-before",
        "mint/set-iam-policy.1/throttled",
        "mint/set-iam-policy.1/watches-lag",
        "delete/delete-service-account.1/kill-before",
        "delete/delete-secret.1/server-error",
        // Not drawn: a rotation that the real restarter carries through.
        "rotate-and-restart/patch-workload.1/kill-after",
        // Nor this: a crash between the adding of new roles and the removal of the old ones.
        "edit/set-iam-policy.2/kill-before",
    ])
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_sample_of_faults_breaks_no_promise_on_openstack() {
    run::<OpenStack>(&[
        "revoke/create-event.2/lost-answer",
        "revoke/patch-record.1/kill-after",
        "to-mint/patch-record.1/lost-answer",
        "to-mint/create-record.1/lost-answer",
        "to-mint/delete-record.1/kill-after",
    ])
    .await;
}

/// Not drawn: a key that nobody has stored, a publication that is not on record, and an end that is not told.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_crash_in_the_roots_rotation_leaves_a_root_that_works() {
    run::<Aws>(&[
        "rotate-root/create-access-key.1/kill-after",
        "rotate-root/patch-root.1/kill-after",
        "rotate-root/patch-root.3/kill-before",
    ])
    .await;
}

/// On OpenStack an identity is only its keys, so an empty list looks like a new identity.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_lost_key_that_the_cloud_lists_late_is_revoked() {
    run::<OpenStack>(&[
        "mint/create-application-credential.1/lost-and-shown-late",
        "to-mint/create-application-credential.1/shown-late",
    ])
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_sample_of_faults_neither_drops_nor_doubles_a_restart() {
    let points = [
        "evict/create-workload-event.1/conflict",
        // Not drawn: the two writes that cost a pod if they are repeated.
        "stamp/patch-workload.1/lost-answer",
        "evict/create-eviction.1/kill-after",
        // Not drawn: the write that takes a place, and the one write of an upgrade.
        "evict/update-state.2/lost-answer",
        "upgrade/update-key.1/kill-after",
    ];
    assert_passed(&points, explore_restarter(1, &choice(RestarterLane::NAME, &points)).await);
}
