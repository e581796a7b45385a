//! Turns a container's spec into a local process.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Container;
use kube::ResourceExt;
use rustix::process::Signal;
use serde_json::json;

use super::environment::{Variables, expand};
use super::pod::Worker;
use super::sandbox::Sandbox;
use super::{Host, Run};
use crate::{Port, Process, paths};

const ACCOUNT_MOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// What stands in for an image: the local file behind each of its programs.
#[derive(Clone, Debug)]
pub struct Image {
    /// By path in the image.
    pub programs: BTreeMap<String, PathBuf>,
    /// The program that runs when the container names no command.
    pub default: String,
}

impl Image {
    /// An image with these binaries of the workspace in /usr/local/bin. The first is the default.
    pub fn of(binaries: &[&str]) -> Self {
        let path = |name: &str| format!("/usr/local/bin/{name}");
        let programs = binaries.iter().map(|name| (path(name), paths::binary(name))).collect();
        Self { programs, default: path(binaries[0]) }
    }
}

pub(super) struct Launched {
    pub process: Child,
    pub sandbox: Sandbox,
    /// Read before the spawn, since a proof of death needs a run that began before its Lease was acquired.
    pub started: String,
}

/// A running process and the ports that are reserved for it.
pub(super) struct Child {
    process: Arc<Process>,
    _ports: Vec<Port>,
}

impl Child {
    pub fn signal(&self, signal: Signal) {
        self.process.signal(signal);
    }

    /// The exit code, as a container runtime gives it.
    pub async fn exited(&self) -> i32 {
        let status = self.process.wait().await;
        status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1)
    }
}

pub(super) fn launch(
    worker: &Worker,
    container: &Container,
    image: &Image,
    mut variables: Variables,
) -> Result<Launched> {
    let Worker { host, pod, folder, .. } = worker;
    // Like a container's writable layer, this does not outlive the run.
    let layer = folder.join("containers").join(&container.name);
    let _ = fs::remove_dir_all(&layer);
    fs::create_dir_all(&layer)?;
    let mut sandbox = Sandbox { mounts: mounts(folder, &layer, container)?, ..Sandbox::default() };

    let command = container.command.clone().unwrap_or_else(|| vec![image.default.clone()]);
    let words: Vec<_> =
        command.iter().chain(container.args.iter().flatten()).map(|word| expand(word, &variables)).collect();
    let (program, arguments) = words.split_first().context("the command is empty")?;
    let program = image.programs.get(program).with_context(|| format!("the image has no {program}"))?;

    let mut ports = Vec::new();
    let mut rewrite = |text: &str| {
        sandbox.rewrite(text, || {
            let port = Port::reserve();
            let number = port.number();
            ports.push(port);
            number
        })
    };
    let arguments: Vec<_> = arguments.iter().map(|argument| rewrite(argument)).collect();
    variables.values_mut().for_each(|value| *value = rewrite(value));

    let mut command = Process::command(program);
    command.env("HOSTNAME", pod.name_any()).env("TMPDIR", sandbox.path("/tmp").unwrap_or(layer.clone()));
    // In-cluster configuration is read from a fixed path, so the pod's token is offered by kubeconfig.
    if let Some(account) = sandbox.path(ACCOUNT_MOUNT) {
        let path = layer.join("kubeconfig");
        fs::write(&path, kubeconfig(host, &account, &pod.namespace().unwrap_or_default()))?;
        command.env("KUBECONFIG", path);
    }
    command.args(arguments).envs(variables);

    let mut runs = host.runs.lock();
    let log = folder.join(format!("{}-{}.log", container.name, runs.len()));
    let started = super::status::now();
    let process = Arc::new(Process::spawn(&pod.name_any(), &mut command, log).with_tail(0));
    runs.push(Run {
        pod: format!("{}/{}", pod.namespace().unwrap_or_default(), pod.name_any()),
        node: worker.spec.node_name.clone().unwrap_or_default(),
        container: container.name.clone(),
        sandbox: sandbox.clone(),
        process: process.clone(),
    });
    Ok(Launched { process: Child { process, _ports: ports }, sandbox, started })
}

fn mounts(folder: &Path, layer: &Path, container: &Container) -> Result<BTreeMap<String, PathBuf>> {
    let mut mounts = BTreeMap::new();
    for (index, mount) in container.volume_mounts.iter().flatten().enumerate() {
        let mut local = folder.join("volumes").join(&mount.name);
        if let Some(part) = mount.sub_path.as_ref().filter(|part| !part.is_empty()) {
            local = local.join(part);
            if local.is_file() {
                // A copy, since a subPath mount never sees an update.
                let copy = layer.join(format!("mount-{index}"));
                fs::copy(&local, &copy)?;
                local = copy;
            } else {
                fs::create_dir_all(&local)?;
            }
        }
        mounts.insert(mount.mount_path.clone(), local);
    }
    Ok(mounts)
}

fn kubeconfig(host: &Host, account: &Path, namespace: &str) -> String {
    let config = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "pod",
        "clusters": [{"name": "pod", "cluster": {"server": host.server, "certificate-authority": host.ca_file}}],
        "users": [{"name": "pod", "user": {"tokenFile": account.join("token")}}],
        "contexts": [{"name": "pod", "context": {"cluster": "pod", "user": "pod", "namespace": namespace}}],
    });
    config.to_string()
}
