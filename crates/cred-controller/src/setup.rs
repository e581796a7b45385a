//! The cluster's settings, gathered into one value that is replaced whenever they change.

use std::sync::Arc;

use keyturn_clouds::calls::Calls;
use keyturn_clouds::{Cluster, Platform};
use keyturn_common::Key;
use keyturn_common::api::config::{Authentication, ClusterVersion, Infrastructure, Proxy};
use keyturn_common::api::{ConfigMap, Meta};
use keyturn_common::mode::{self, Mode};
use keyturn_common::platform::{Provider, ROOT_NAMESPACE};
use keyturn_common::shell::Shell;
use keyturn_common::standby::Standby;
use keyturn_common::task::{self, Task};
use keyturn_common::watch::{Cache, Changes, Watch};
use keyturn_rules::policy::Defaults;
use keyturn_rules::secret::Secret;
use tokio::sync::watch;

use crate::flags::Options;
use crate::objects::Namespace;

#[derive(Clone, PartialEq)]
pub struct Settings {
    /// An error stops all work.
    pub mode: Result<Mode, String>,
    /// Why the requests are left to the Go operator that runs beside us. `mode` is an error then.
    pub yielding: Option<Standby>,
    pub has_issuer: bool,
    /// False while the provider's CA or the cluster's id cannot be read. Their absence from `cluster` proves nothing then.
    pub is_complete: bool,
    pub cluster: Cluster,
    /// The rotation settings for all requests: CloudCredential's annotations and the flags.
    pub defaults: Defaults,
}

/// The cluster's platform, if it is one that we serve.
#[derive(Clone)]
pub struct Cloud {
    pub provider: Provider,
    pub platform: Arc<dyn Platform>,
    pub root: Cache<Secret>,
}

/// Whether a request's annotation can ask for this mode on the platform.
pub fn has_mode(platform: &dyn Platform, mode: Mode) -> bool {
    if mode == Mode::Federate { platform.roles().is_some() } else { platform.minter().is_some() }
}

pub struct Setup {
    /// Rises with each change.
    pub epoch: u64,
    pub settings: Settings,
    pub cloud: Option<Cloud>,
}

impl Setup {
    pub fn is_manual(&self) -> bool {
        self.settings.mode == Ok(Mode::Manual)
    }

    /// Manual, on a platform and a cluster that can do short-lived credentials.
    pub fn uses_tokens(&self) -> bool {
        self.is_manual()
            && self.settings.has_issuer
            && self.cloud.as_ref().is_some_and(|cloud| cloud.platform.tokens().is_some())
    }

    /// The mode of one request, or what is wrong with its annotation.
    pub fn mode_of(&self, request: &Meta) -> Result<Mode, String> {
        let has = |mode| self.cloud.as_ref().is_some_and(|cloud| has_mode(&*cloud.platform, mode));
        mode::of_request(self.settings.mode.clone().unwrap_or(Mode::Manual), request, has)
    }

    fn standby(&self) -> Option<Standby> {
        self.settings.yielding.clone().or_else(|| match &self.settings.mode {
            Err(cause) => Some(Standby::BadSettings(cause.clone())),
            Ok(_) => (self.is_manual() && !self.uses_tokens()).then_some(Standby::Manual),
        })
    }

    /// Says in the log and the metric whether we stand by, and why.
    fn announce(&self, old: Option<&Self>) {
        let standby = self.standby();
        Standby::publish(standby.as_ref());
        if standby == old.and_then(Self::standby) {
            return;
        }
        match standby {
            Some(why @ Standby::Manual) => tracing::info!(reason = why.reason(), "standing by: {why}"),
            Some(why) => tracing::warn!(reason = why.reason(), "standing by: {why}"),
            None => tracing::info!("no longer standing by"),
        }
    }
}

pub struct Sources {
    shell: Shell,
    options: Options,
    calls: Calls,
    pub infrastructure: Cache<Infrastructure>,
    has_issuer: Cache<bool>,
    openshift_id: Cache<String>,
    pub legacy: Cache<ConfigMap>,
    provider_ca: Cache<String>,
    proxy: Cache<Proxy>,
    namespaces: Cache<Namespace>,
}

impl Sources {
    pub fn watch(
        shell: &Shell,
        options: &Options,
        calls: Calls,
        namespaces: Cache<Namespace>,
        provider_ca: Cache<String>,
        proxy: Cache<Proxy>,
    ) -> Self {
        Self {
            infrastructure: Watch::cluster_config(&shell.client).cache(),
            has_issuer: Watch::cluster_config(&shell.client)
                .cache_with(|found: Authentication| Some(!found.spec.service_account_issuer.is_empty())),
            openshift_id: Watch::new(&shell.client, "")
                .named("version")
                .optional()
                .cache_with(|found: ClusterVersion| Some(found.spec.cluster_id)),
            legacy: Watch::new(&shell.client, shell.homes().of_release)
                .named(mode::LEGACY_CONFIG_MAP)
                .cache(),
            shell: shell.clone(),
            options: options.clone(),
            calls,
            provider_ca,
            proxy,
            namespaces,
        }
    }

    /// Returns once every source has been read. The task keeps the setup current.
    pub async fn follow(self) -> (watch::Receiver<Arc<Setup>>, Task) {
        let mut changes = Changes::from_iter([
            self.shell.cloud_credential.changes(),
            self.infrastructure.changes(),
            self.has_issuer.changes(),
            self.openshift_id.changes(),
            self.legacy.changes(),
            self.provider_ca.changes(),
            self.proxy.changes(),
        ]);
        tokio::join!(
            self.shell.cloud_credential.answered(),
            self.infrastructure.answered(),
            self.has_issuer.answered(),
            self.openshift_id.answered(),
            self.legacy.answered(),
            self.provider_ca.answered(),
            self.proxy.answered(),
            self.namespaces.synced(),
        );
        let (sender, receiver) = watch::channel(self.build(self.read(), None));
        let task = task::essential("settings", async move {
            loop {
                changes.next().await;
                let (settings, old) = (self.read(), sender.borrow().clone());
                if settings != old.settings {
                    sender.send_replace(self.build(settings, Some(&old)));
                }
            }
        });
        (receiver, task)
    }

    fn read(&self) -> Settings {
        let chosen = self.shell.cloud_credential.values().pop();
        let Infrastructure { spec, status: infrastructure, .. } =
            self.options.platform.over(self.infrastructure.values().pop().as_deref());
        let mode = || {
            // To guess at a setting that cannot be read could mint or revoke the wrong thing.
            self.infrastructure.only()?;
            self.has_issuer.only()?;
            self.proxy.only()?;
            // A cluster with no name marks its identities with its id.
            if infrastructure.infrastructure_name.is_empty() {
                self.openshift_id.only()?;
            }
            self.shell.cloud_credential.only()?;
            mode::resolve(chosen.as_deref(), self.legacy.only()?.as_deref())
                .map_err(|error| error.to_string())
        };
        let on_openstack = Provider::named(&infrastructure.platform) == Some(Provider::OpenStack);
        let text = |cache: &Cache<String>| cache.values().pop().map(|text| text.to_string());
        let mut annotations =
            chosen.as_ref().map(|chosen| chosen.metadata.annotations().clone()).unwrap_or_default();
        annotations.retain(|key, _| key.starts_with("keyturn.dev/"));
        let defaults = Defaults { annotations, flags: self.options.rotation_settings() };
        let (of_cluster, beside): (Result<Mode, String>, _) = (mode(), self.shell.beside);
        let has_issuer = self.has_issuer.values().iter().any(|has| **has);
        let yielding = Standby::beside(&of_cluster, has_issuer).filter(|_| beside);
        Settings {
            mode: match &yielding {
                Some(why) => Err(why.to_string()),
                None => of_cluster.map(|mode| mode.in_force(self.shell.credentials_mode, beside)),
            },
            yielding,
            has_issuer,
            is_complete: self.provider_ca.only().is_ok() && self.openshift_id.only().is_ok(),
            cluster: Cluster {
                infrastructure,
                uid: self
                    .namespaces
                    .get(&Key::new("", ROOT_NAMESPACE))
                    .map(|found| found.uid.clone())
                    .unwrap_or_default(),
                openshift_id: text(&self.openshift_id).unwrap_or_default(),
                provider_ca: text(&self.provider_ca).filter(|_| on_openstack),
                vcenters: spec.platform_spec.vsphere.vcenters,
            },
            defaults,
        }
    }

    fn build(&self, settings: Settings, old: Option<&Setup>) -> Arc<Setup> {
        let platform = &settings.cluster.infrastructure.platform;
        match &settings.mode {
            Ok(mode) => tracing::info!(platform, ?mode, "read the cluster's settings"),
            Err(_) if settings.yielding.is_some() => {}
            Err(cause) => tracing::error!(cause, "no request is served until the settings are mended"),
        }
        let cloud = match old {
            Some(old) if old.settings.cluster == settings.cluster => old.cloud.clone(),
            _ => Provider::named(platform).map(|provider| {
                let kept = old.and_then(|old| old.cloud.as_ref()).filter(|cloud| cloud.provider == provider);
                let root =
                    || Watch::new(&self.shell.client, ROOT_NAMESPACE).named(&provider.root().name).cache();
                Cloud {
                    provider,
                    platform: keyturn_clouds::build(
                        provider,
                        settings.cluster.clone(),
                        &self.options.clouds,
                        self.calls.clone(),
                    ),
                    root: kept.map_or_else(root, |cloud| cloud.root.clone()),
                }
            }),
        };
        let setup = Setup { epoch: old.map_or(0, |old| old.epoch + 1), settings, cloud };
        setup.announce(old);
        Arc::new(setup)
    }
}
