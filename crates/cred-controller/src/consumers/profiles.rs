//! The pods and pod templates of one namespace, for the question whether they could change between a key and a role.

use std::sync::Arc;

use keyturn_common::apiserver;
use keyturn_common::watch::{Cache, Watch};
use keyturn_rules::failure::Result;
use keyturn_rules::fit::{Maker, MakerKind, Profile};
use keyturn_rules::pod::WatchedPod;
use kube::api::ListParams;
use kube::{Api, Client};

use super::interests::{Interests, Topic};
use super::workloads::values;

pub struct Profiles(Vec<Cache<Profile>>);

impl Profiles {
    pub fn watch(client: &Client, namespace: &str, interests: &Interests) -> Self {
        let mut caches = vec![Watch::<WatchedPod>::new(client, namespace).cache_with(Profile::of_pod)];
        caches.extend(MakerKind::ALL.map(|kind| {
            Watch::<Maker>::of_kind(client, &kind, namespace)
                .cache_with(move |it| Profile::of_maker(kind, it))
        }));
        for cache in &caches {
            let interests = interests.clone();
            cache.on_change(move |at, old, new| {
                for secret in old.into_iter().chain(new).flat_map(|it| it.secrets()) {
                    interests.wake(Topic::pods(&at.namespace, Some(secret)));
                }
                interests.wake(Topic::pods(&at.namespace, None));
            });
        }
        Self(caches)
    }

    /// As the watches have them, which may be behind.
    pub async fn watched(&self) -> Result<Vec<Arc<Profile>>> {
        values(&self.0).await
    }
}

/// As the API server has them now. Templates come first, so that a pod made from a replaced template is seen.
pub async fn listed(client: &Client, namespace: &str) -> Result<Vec<Arc<Profile>>> {
    let mut found: Vec<Arc<Profile>> = Vec::new();
    for kind in MakerKind::ALL {
        let api = Api::<Maker>::namespaced_with(client.clone(), namespace, &kind);
        let keep = |maker: Maker| found.extend(Profile::of_maker(kind, maker).map(Arc::new));
        apiserver::for_each(api, ListParams::default(), keep).await?;
    }
    let api = Api::<WatchedPod>::namespaced(client.clone(), namespace);
    let keep = |pod: WatchedPod| found.extend(Profile::of_pod(pod).map(Arc::new));
    apiserver::for_each(api, ListParams::default(), keep).await?;
    Ok(found)
}
