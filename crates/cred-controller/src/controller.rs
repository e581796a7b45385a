//! Wires the parts together, and runs them for each term of leadership.

use futures::FutureExt;
use keyturn_clouds::calls::Calls;
use keyturn_clouds::client::CloudHttp;
use keyturn_common::api::ConfigMap;
use keyturn_common::shell::Shell;
use keyturn_common::shell::flags::limited_to;
use keyturn_common::task::sleep_until;
use keyturn_common::watch::{Cache, Watch};
use keyturn_common::{Key, go_operator, lease};
use tokio::time::Instant;

use crate::consumers::Consumers;
use crate::flags::Options;
use crate::issuer::{Issuer, Keeper};
use crate::objects::Objects;
use crate::request::{self, Context};
use crate::root::{Search, Supervisor};
use crate::setup::Sources;
use crate::unheeded::Unheeded;
use crate::{gauges, root_rotation, standby, trust};

pub async fn run(shell: Shell, options: Options) -> anyhow::Result<()> {
    let calls = Calls::new(CloudHttp::new(shell.gate.clone()));
    let objects = Objects::watch(&shell, limited_to(&options.request_namespaces).to_vec());
    let leases = lease::sightings(&shell.client, &shell.namespace);
    let provider_ca =
        trust::config_map_key(&shell, "openshift-config", "cloud-provider-config", "ca-bundle.pem");
    let (namespaces, proxy) = (objects.namespaces.clone(), Watch::cluster_config(&shell.client).cache());
    let sources =
        Sources::watch(&shell, &options, calls.clone(), namespaces, provider_ca.clone(), proxy.clone());
    let infrastructure = sources.infrastructure.clone();
    let legacy = sources.legacy.clone();
    let (_trust, (setup, _settings), (), (), _guard) = tokio::join!(
        trust::follow(&shell, options.trusted_ca_bundle.as_deref(), provider_ca, proxy, calls.http.clone()),
        sources.follow(),
        objects.synced(),
        leases.synced(),
        go_operator::guard(&shell),
    );
    let cluster = setup.borrow().settings.cluster.uid.clone();
    let cx = Context {
        issuer: Issuer::new(&shell, &objects, cluster, options.shard.is_some()),
        shell: shell.clone(),
        consumers: Consumers::new(&shell.client, options.shared_namespaces.clone(), objects.queue.clone()),
        options,
        objects,
        setup,
        infrastructure,
        leases,
        roots: Default::default(),
        carried: Default::default(),
        target_locks: Default::default(),
    };
    let _gauges = gauges::register(&cx);
    shell.lead(async || term(&cx, &calls.http, &legacy).await).await
}

async fn term(cx: &Context, http: &CloudHttp, legacy: &Cache<ConfigMap>) -> anyhow::Result<()> {
    let Context { shell, options, objects, setup, roots, .. } = cx;
    let supervisor = Supervisor { shell, options, objects, roots };
    let keeper = Keeper { shell, options, objects, roots, issuer: &cx.issuer };
    let search = Search { shell, objects, roots, every: options.resync_every };
    loop {
        standby::while_yielding(cx).await;
        tokio::select! {
            biased;
            () = standby::until_yielding(cx, true) => continue,
            () = until_main_lease_is_ours(cx, true) => {}
        }
        // Another leader may have changed the cloud meanwhile.
        roots.forget();
        let _forget = Forget(cx);
        let unheeded = &Unheeded::new(shell, objects, legacy, options.shard.as_deref());
        let passes = cx.objects.queue.run(
            cx.options.concurrency.get(),
            || cx.objects.by_need(),
            |key| request::run(cx, key.clone()).inspect(|_| unheeded.review(key)),
        );
        tokio::select! {
            biased;
            // Passes are dropped where they stand. As after a crash, the ledger lets them go on later.
            () = standby::until_yielding(cx, true) => {}
            () = until_main_lease_is_ours(cx, false) => tracing::warn!("paused: Keyturn does not hold the main Lease"),
            () = supervisor.run(setup.clone(), http.changes()) => {}
            () = search.run(setup.clone()), if options.shard.is_none() => {}
            () = keeper.run(setup.clone()), if options.shard.is_none() => {}
            () = root_rotation::run(cx), if options.shard.is_none() => {}
            () = wake_on_changes(cx, http) => {}
            () = passes => {}
            () = unheeded.run(setup) => {}
        }
    }
}

/// What passes have left behind goes when the work stops, and with it the watches of pods.
struct Forget<'a>(&'a Context);

impl Drop for Forget<'_> {
    fn drop(&mut self) {
        self.0.carried.borrow_mut().clear();
    }
}

/// The Go operator knows nothing of shards, so a shard may work only while it is shut out.
async fn until_main_lease_is_ours(cx: &Context, wanted: bool) {
    let mut changes = cx.leases.changes();
    loop {
        let main = cx.leases.get(&Key::new(&cx.shell.namespace, lease::CRED_CONTROLLER));
        let expires = main
            .filter(|main| main.lease.is_held_by_keyturn() && main.is_live(Instant::now()))
            .and_then(|main| main.expires());
        if (cx.options.shard.is_none() || expires.is_some()) == wanted {
            return;
        }
        tokio::select! {
            () = changes.next() => {}
            () = sleep_until(expires) => {}
        }
    }
}

async fn wake_on_changes(cx: &Context, http: &CloudHttp) {
    let (mut setup, mut route, mut leases) = (cx.setup.clone(), http.changes(), cx.leases.changes());
    let mut policies = cx.objects.policies.changes();
    setup.mark_unchanged();
    loop {
        tokio::select! {
            Ok(()) = setup.changed() => cx.objects.wake_all(),
            () = policies.next() => {
                let (all, homes) = (cx.objects.by_need(), cx.shell.homes());
                cx.objects.queue.add_bulk(all.into_iter().filter(|key| !homes.contains(&key.namespace)));
            }
            () = route.next() => cx.objects.queue.retry_now(),
            () = leases.next() => {
                let carried = cx.carried.borrow();
                cx.objects.queue.add_bulk(carried.iter().filter(|(_, it)| it.awaits_claim).map(|(key, _)| key.clone()));
            }
        }
    }
}
