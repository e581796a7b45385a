//! What a pod, or whatever makes pods, says about its use of Secrets and tokens.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::{Container, PodSpec, Volume};
use keyturn_common::Key;
use keyturn_common::references::{self, Extent, SourceKind, Usages, containers, segments};

use super::maker::{Maker, MakerKind};
use crate::aws::{CREDENTIALS, KEY_ID, SECRET_KEY};
use crate::claim::Claim;
use crate::pod::{Pod, WatchedPod};

/// The most pairs of a container and a part of a volume that are compared. Any tenant can write a pod template.
const MOST_PAIRS: usize = 20_000;
/// The most mount paths that are looked for in a container's command.
const MOST_PLACES: usize = 32;
/// The keys of a Secret that hold the two parts of an access key. Format `env` has them in capitals.
pub(super) const KEY_PARTS: [&str; 2] = [KEY_ID, SECRET_KEY];

/// It leaves out the status, so a pod that only gets ready has not changed.
#[derive(PartialEq)]
pub struct Profile {
    pub(super) kind: &'static str,
    pub(super) key: Key,
    origin: Origin,
    pub(super) account: String,
    /// The names of all Secrets that it consumes.
    pub(super) secrets: BTreeSet<String>,
    /// Those that it hands to a storage driver.
    pub(super) of_drivers: BTreeSet<String>,
    /// `None` if the spec is too large to look into.
    pub(super) programs: Option<Vec<Program>>,
}

#[derive(PartialEq)]
enum Origin {
    Pod(Pod),
    /// With its UID.
    Maker(String),
}

/// One container.
#[derive(PartialEq)]
pub(super) struct Program {
    pub name: String,
    /// It ends before the main containers start, so it is no sidecar.
    pub is_init: bool,
    /// By the Secret's name.
    pub uses: BTreeMap<String, Use>,
    /// Its command, its arguments or a variable has the path of a file with a part of a key.
    pub names_key_file: bool,
    /// Its command or its arguments name the SDKs' file, or the place of a Secret's volume.
    names_secret_files: bool,
    pub mounts: Vec<Mount>,
}

#[derive(Default, PartialEq)]
pub(super) struct Use {
    /// The keys that it takes by name, as variables or files.
    pub keys: BTreeSet<String>,
    /// The keys without which its volumes cannot be mounted.
    pub required: BTreeSet<String>,
    pub mounts_all: bool,
    /// The prefix of each `envFrom`.
    pub prefixes: BTreeSet<String>,
}

#[derive(PartialEq)]
pub(super) struct Mount {
    pub at: String,
    /// The volume's name, if containers can leave files in it for each other.
    scratch: Option<String>,
    is_read_only: bool,
    pub has_sub_path: bool,
    /// The path in the volume and the audience of each ServiceAccount token.
    pub tokens: Vec<(String, String)>,
}

impl Profile {
    /// `None` if it has finished, or can be no Secret's consumer.
    pub fn of_pod(pod: WatchedPod) -> Option<Self> {
        let spec = pod.spec().clone();
        let pod = pod.lean()?;
        Some(Self::of("Pod", pod.key.clone(), Origin::Pod(pod), &spec))
    }

    /// `None` for a Job that has finished.
    pub fn of_maker(kind: MakerKind, maker: Maker) -> Option<Self> {
        if kind.name() == "Job" && maker.has_finished() {
            return None;
        }
        let origin = Origin::Maker(maker.metadata.uid().to_owned());
        Some(Self::of(kind.name(), maker.metadata.key(), origin, maker.pod_spec()))
    }

    fn of(kind: &'static str, key: Key, origin: Origin, spec: &PodSpec) -> Self {
        let named = [&spec.service_account_name, &spec.service_account];
        let account = named.into_iter().flatten().find(|name| !name.is_empty());
        let account = account.map_or("default", String::as_str).to_owned();
        let volumes = spec.volumes.as_deref().unwrap_or_default();
        let of_drivers = volumes.iter().filter_map(references::driver_secret).map(str::to_owned).collect();
        let secrets = secrets(references::consumed(&key.namespace, spec)).map(|(name, _)| name).collect();
        let places: usize = containers(spec).map(|it| 1 + it.volume_mounts.iter().flatten().count()).sum();
        let is_small = places.saturating_mul(volumes.iter().map(parts).sum::<usize>()) <= MOST_PAIRS;
        let inits = spec.init_containers.as_ref().map_or(0, Vec::len);
        let programs = containers(spec).enumerate().map(|(at, it)| Program::of(it, at < inits, volumes));
        let programs = is_small.then(|| programs.collect());
        Self { kind, key, origin, account, secrets, of_drivers, programs }
    }

    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        self.secrets.iter().map(String::as_str)
    }

    /// Whether it is the workload that makes the claim, or one of its pods.
    pub(super) fn is_of(&self, claim: &Claim) -> bool {
        match &self.origin {
            Origin::Pod(pod) => claim.may_own(pod),
            Origin::Maker(uid) => *uid == claim.uid,
        }
    }
}

fn secrets(usages: Usages) -> impl Iterator<Item = (String, references::Usage)> {
    let of_secrets = usages.into_iter().filter(|(source, _)| source.kind == SourceKind::Secret);
    of_secrets.map(|(source, usage)| (source.name, usage))
}

/// The volume itself, its sources and their items.
fn parts(volume: &Volume) -> usize {
    let mut lists = vec![
        volume.secret.as_ref().and_then(|it| it.items.as_ref()),
        volume.config_map.as_ref().and_then(|it| it.items.as_ref()),
    ];
    let mut count = 1;
    for source in volume.projected.iter().flat_map(|it| it.sources.iter().flatten()) {
        lists.push(source.secret.as_ref().and_then(|it| it.items.as_ref()));
        lists.push(source.config_map.as_ref().and_then(|it| it.items.as_ref()));
        count += 1;
    }
    count + lists.into_iter().flatten().map(Vec::len).sum::<usize>()
}

impl Program {
    fn of(container: &Container, comes_first: bool, volumes: &[Volume]) -> Self {
        let mut uses = BTreeMap::<String, Use>::new();
        for (name, usage) in secrets(references::mounted_by(container, volumes)) {
            let (keys, required, mounts_all) =
                (usage.keys, usage.required_keys, usage.extent == Extent::Whole);
            uses.insert(name, Use { keys, required, mounts_all, prefixes: BTreeSet::new() });
        }
        let variables = container.env.as_deref().unwrap_or_default();
        for source in variables.iter().filter_map(|it| it.value_from.as_ref()?.secret_key_ref.as_ref()) {
            uses.entry(source.name.clone()).or_default().keys.insert(source.key.clone());
        }
        for from in container.env_from.iter().flatten() {
            if let Some(source) = &from.secret_ref {
                let prefix = from.prefix.clone().unwrap_or_default();
                uses.entry(source.name.clone()).or_default().prefixes.insert(prefix);
            }
        }
        let words = || container.command.iter().chain(&container.args).flatten();
        let names_key_file = words().chain(variables.iter().filter_map(|it| it.value.as_ref())).any(|word| {
            let word = word.to_ascii_lowercase();
            KEY_PARTS.iter().any(|part| word.contains(&format!("/{part}")))
        });
        let volume_named = |name: &str| volumes.iter().find(|volume| volume.name == name);
        let places = container.volume_mounts.iter().flatten().filter(|mount| {
            volume_named(&mount.name).is_some_and(|it| it.secret.is_some() || it.projected.is_some())
        });
        let places = places.map(|mount| mount.mount_path.trim_end_matches('/')).take(MOST_PLACES);
        let names_secret_files =
            places.chain([CREDENTIALS]).any(|place| words().any(|word| word.contains(place)));
        let mounts = container.volume_mounts.iter().flatten().map(|mount| {
            let volume = volume_named(&mount.name);
            let is_scratch = volume.is_some_and(|it| {
                it.empty_dir.is_some() || it.persistent_volume_claim.is_some() || it.ephemeral.is_some()
            });
            let sources = volume.and_then(|volume| volume.projected.as_ref()?.sources.as_ref());
            let tokens = sources.into_iter().flatten().filter_map(|it| it.service_account_token.as_ref());
            let sub_paths = [&mount.sub_path, &mount.sub_path_expr];
            Mount {
                at: mount.mount_path.clone(),
                scratch: is_scratch.then(|| mount.name.clone()),
                is_read_only: mount.read_only == Some(true),
                has_sub_path: sub_paths.into_iter().flatten().any(|path| !path.is_empty()),
                tokens: tokens.map(|it| (it.path.clone(), it.audience.clone().unwrap_or_default())).collect(),
            }
        });
        let is_init = comes_first && container.restart_policy.as_deref() != Some("Always");
        let (name, mounts) = (container.name.clone(), mounts.collect());
        Self { name, is_init, uses, names_key_file, names_secret_files, mounts }
    }

    /// The volumes in which it may leave a copy of a Secret's files for the containers after it.
    pub fn copies_to(&self) -> impl Iterator<Item = &str> {
        let may_copy = self.is_init && self.names_secret_files;
        self.mounts
            .iter()
            .filter(move |it| may_copy && !it.is_read_only)
            .filter_map(|it| it.scratch.as_deref())
    }

    pub fn mounts_any(&self, volumes: &BTreeSet<&str>) -> bool {
        self.mounts.iter().filter_map(|it| it.scratch.as_deref()).any(|name| volumes.contains(name))
    }

    /// The mount in which the container finds this path, and the rest of the path. A deeper mount hides the others.
    pub fn mount_of<'a>(&self, path: &'a str) -> Option<(&Mount, Vec<&'a str>)> {
        let path = segments(path);
        let above = self.mounts.iter().filter_map(|mount| {
            let at = segments(&mount.at);
            let is_above = at.len() <= path.len() && at.iter().zip(&path).all(|(ours, its)| ours == its);
            is_above.then_some((mount, at.len()))
        });
        let (mount, depth) = above.max_by_key(|(_, depth)| *depth)?;
        Some((mount, path[depth..].to_vec()))
    }
}
