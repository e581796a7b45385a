//! Proof, from the kubelet, that the holder of a Lease has died.

use futures::StreamExt;
use jiff::Timestamp;
use kube::Client;

use super::identity;
use super::object::Lease;
use crate::api::PodWithStatus;
use crate::watch::{Event, Watch};

/// Returns the holder once its pod shows it dead, and never otherwise.
pub(super) async fn death(
    client: Client,
    namespace: String,
    container: &'static str,
    lease: Lease,
) -> String {
    if let (Some(holder), Some(acquired)) = (lease.holder(), lease.acquired())
        && let Some((name, uid)) = identity::pod(holder).filter(|(name, _)| crate::key::is_subdomain(name))
    {
        let mut events = Watch::<PodWithStatus>::new(&client, &namespace).named(name).events();
        while let Some(event) = events.next().await {
            if let Ok(Event::InitApply(pod) | Event::Apply(pod) | Event::Delete(pod)) = event
                && pod.parse().is_ok_and(|pod| proves_death(&pod, uid, container, acquired))
            {
                return holder.to_owned();
            }
        }
    }
    std::future::pending().await
}

/// The kubelet rounds its times down to seconds. So a run that ended in the second of the
/// acquisition proves nothing: it may be the holder's predecessor.
fn proves_death(pod: &PodWithStatus, uid: &str, container: &str, acquired: Timestamp) -> bool {
    let containers = pod.status.container_statuses.as_deref().unwrap_or_default();
    let ours = containers.iter().filter(|status| status.name == container || containers.len() == 1);
    let states = ours.flat_map(|status| [&status.state, &status.last_state]).flatten();
    pod.metadata.uid() == uid
        && states.filter_map(|state| state.terminated.as_ref()).any(|run| {
            run.reason.as_deref() != Some("ContainerStatusUnknown")
                && run.started_at.as_ref().is_some_and(|started| started.0 <= acquired)
                && run.finished_at.as_ref().is_some_and(|finished| acquired < finished.0)
        })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_real_end_of_the_holders_own_run_is_proof() {
        let at = |second: u32| format!("2030-01-01T00:00:{second:02}Z");
        let acquired = "2030-01-01T00:00:10.5Z".parse().unwrap();
        for (uid, container, reason, started, finished, proof) in [
            ("uid", "ours", "OOMKilled", 10, 11, true),
            ("uid", "ours", "Error", 1, 10, false),
            ("uid", "ours", "Error", 11, 12, false),
            ("uid", "ours", "ContainerStatusUnknown", 1, 20, false),
            ("uid", "sidecar", "Error", 1, 20, false),
            ("other", "ours", "Error", 1, 20, false),
        ] {
            let run = json!({"reason": reason, "startedAt": at(started), "finishedAt": at(finished)});
            let statuses = json!([{"name": container, "lastState": {"terminated": run}}, {"name": "third"}]);
            let pod = json!({"metadata": {"uid": uid}, "status": {"containerStatuses": statuses}});
            assert_eq!(
                proves_death(&serde_json::from_value(pod).unwrap(), "uid", "ours", acquired),
                proof,
                "{run}"
            );
        }
    }
}
