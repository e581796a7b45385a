"""A real node: the kubelet, containerd and runc."""

import contextlib
import os
import threading
import time
from pathlib import Path

import oci
from cluster import KUBECONFIG, Cluster, Object, condition, write
from places import BRIDGE, BUSYBOX, GATEWAY, KUBE, LOGS, PODS, RUNTIME, STATE, WORK
from programs import run, serve
from waiting import ensure, eventually

SOCKET = Path("/run/containerd/containerd.sock")
KUBELET_ROOT = STATE / "kubelet"
POD_LOGS = WORK / "pods"
# It holds each pod's namespaces, and is the consumers' image too.
BUSYBOX_IMAGE = "localhost/busybox:test"
CONTAINERD = f"""
version = 2
root = "{STATE}/containerd"
[plugins."io.containerd.internal.v1.opt"]
path = "{STATE}/opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{BUSYBOX_IMAGE}"
restrict_oom_score_adj = true
disable_apparmor = true
disable_hugetlb_controller = true
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "{RUNTIME}/usr/lib/cni"
conf_dir = "{STATE}/cni"
"""
NETWORK = {
    "type": "bridge",
    "bridge": BRIDGE,
    "ipam": {"type": "host-local", "subnet": PODS, "gateway": GATEWAY, "routes": [{"dst": "0.0.0.0/0"}]},
}
# A new cluster's nodes have this until its cloud controller manager runs, which needs a Secret of Keyturn's.
UNINITIALIZED = {"key": "node.cloudprovider.kubernetes.io/uninitialized", "effect": "NoSchedule"}
# How the kubelet caches Secrets and refreshes mounts is left as it comes.
KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "address": "127.0.0.1",
    "containerRuntimeEndpoint": f"unix://{SOCKET}",
    "clusterDNS": [GATEWAY],
    "podLogsDir": str(POD_LOGS),
    "registerWithTaints": [UNINITIALIZED],
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "failSwapOn": False,
    "oomScoreAdj": 0,
    "makeIPTablesUtilChains": False,
    "imageGCHighThresholdPercent": 100,
    "evictionHard": {"nodefs.available": "0%"},
}


def ctr(*arguments: str | Path) -> str:
    return run(RUNTIME / "usr/bin/ctr", f"--address={SOCKET}", "--namespace=k8s.io", *arguments)


def load(archive: Path) -> None:
    ctr("images", "import", archive)


def kill(container_id: str) -> None:
    ctr("tasks", "kill", "--signal=SIGKILL", container_id.removeprefix("containerd://"))


def initialize(cluster: Cluster) -> None:
    cluster.patch("Node", "", "node", {"spec": {"taints": None}})


def keep_logs() -> None:
    """The kubelet deletes a pod's logs with the pod. A second link keeps them."""
    while True:
        with contextlib.suppress(FileNotFoundError):
            for log in POD_LOGS.glob("*/*/*.log"):
                with contextlib.suppress(FileExistsError):
                    os.link(log, LOGS / f"{log.parents[1].name}.{log.name}")
        time.sleep(1)


def start_kubelet() -> None:
    """Replaces the one that runs. Containers go on, and the new kubelet gives each pod new tokens."""
    resolver = write("resolv.conf", f"nameserver {GATEWAY}\n")
    serve(
        "kubelet",
        ("127.0.0.1", 10250),
        KUBE / "kubelet",
        f"--config={write('kubelet.json', KUBELET | {'resolvConf': str(resolver)})}",
        f"--kubeconfig={KUBECONFIG}",
        f"--root-dir={KUBELET_ROOT}",
        "--hostname-override=node",
        f"--node-ip={GATEWAY}",
        f"--volume-plugin-dir={STATE}/volume-plugins",
    )


def tokens_of(pod: Object) -> list[str]:
    """Those that are in its volumes now."""
    volumes = KUBELET_ROOT / "pods" / pod["metadata"]["uid"] / "volumes/kubernetes.io~projected"
    return [file.read_text() for file in volumes.glob("*/token")]


def start(cluster: Cluster) -> None:
    (STATE / "cni").mkdir()
    write("cni/pods.conflist", {"cniVersion": "1.0.0", "name": "pods", "plugins": [NETWORK]})
    path = {"PATH": f"{RUNTIME}/usr/bin:{RUNTIME}/usr/sbin:{os.environ['PATH']}"}
    settings = write("containerd.toml", CONTAINERD)
    serve("containerd", SOCKET, RUNTIME / "usr/bin/containerd", f"--config={settings}", env=path)

    files: oci.Tree = {"/busybox": oci.File(BUSYBOX.read_bytes(), 0o755), "/tmp": oci.Folder(0o1777)}
    archive = STATE / "busybox.tar"
    archive.write_bytes(oci.archive(BUSYBOX_IMAGE, files, {"Cmd": ["/busybox", "sleep", "1000000"]}))
    load(archive)

    start_kubelet()

    def is_ready() -> None:
        node = cluster.get("Node", "", "node")
        ready = condition(node, "Ready")
        ensure(ready.get("status") == "True" and node["spec"]["taints"] == [UNINITIALIZED], node)

    eventually("the node is ready", is_ready)
    threading.Thread(target=keep_logs, daemon=True).start()
