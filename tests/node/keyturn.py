"""Installs Keyturn as docs/reference/install.md says, and disturbs it."""

import json
import os
import tempfile
from collections.abc import Sequence
from datetime import datetime
from functools import partial
from pathlib import Path

import cloud
import node
from cluster import Cluster, Object
from places import CLIENTS, REGISTRY, REPOSITORY, STATE
from programs import run, serve
from waiting import ensure, eventually, is_past

HOME = "openshift-cloud-credential-operator"
DIST = STATE / "dist"
PUSHED = f"{REGISTRY}/platform/keyturn:test"
SETTINGS = ["KEYTURN_CLUSTER_NAME=test", f"AWS_ENDPOINT_URL={cloud.URL}"]
# With a Lease that outlasts the test, only a release or the kubelet's word can hand it over.
LONG_LEASE = ["KEYTURN_LEASE_DURATION=3h", "KEYTURN_RENEW_DEADLINE=2h"]
LEASES = {
    "cred-controller": "cloud-credential-operator-leader",
    "cred-controller-blue": "cloud-credential-operator-leader-blue",
    "status-controller": "status-controller-leader",
    "ccm-restarter": "ccm-restarter-leader",
}


def make_dist(binaries: Path, dist: Path, **options: object) -> None:
    variables = [f"BINARIES={binaries}", f"DIST={dist}", f"IMAGE={PUSHED}", f"SETTINGS={' '.join(SETTINGS)}"]
    run("make", "-C", REPOSITORY, "dist", *variables, **options)


def publish(binaries: Path) -> None:
    """install.yaml names the image in a registry. The overlays name the one that is loaded directly."""
    make_dist(binaries, DIST)
    serve("registry", ("127.0.0.1", 5000), CLIENTS / "crane", "registry", "serve", "--address=127.0.0.1:5000")
    run(CLIENTS / "crane", "push", DIST / "keyturn.tar", PUSHED)
    node.load(DIST / "keyturn.tar")


class Keyturn:
    def __init__(self, cluster: Cluster, home: str = HOME) -> None:
        self.cluster, self.home = cluster, home

    def install_from_one_file(self) -> None:
        self.cluster.kubectl("apply", "-f", DIST / "install.yaml")
        self.rolled_out()

    def install_with(self, component: str | None, shard: bool = False, more: Sequence[str] = ()) -> None:
        """`more` are further settings."""
        with tempfile.TemporaryDirectory(dir=STATE) as scratch:
            main, blue = Path(scratch, "main"), Path(scratch, "blue")
            main.mkdir()
            deploy = os.path.relpath(REPOSITORY / "deploy", main)
            settings = {"name": "keyturn-settings", "namespace": HOME, "behavior": "merge"}
            kustomization = {
                "resources": [f"{deploy}/overlays/kubernetes"],
                "components": [f"{deploy}/components/{component}"] if component else [],
                "configMapGenerator": [settings | {"literals": [*SETTINGS, *LONG_LEASE, *more]}],
            }
            (main / "kustomization.yaml").write_text(json.dumps(kustomization))
            self.cluster.kubectl("apply", "-k", main)
            if shard:
                example = (REPOSITORY / "examples/shard/kustomization.yaml").read_text()
                example = example.replace("../../deploy/overlays/kubernetes", "../main")
                blue.mkdir()
                (blue / "kustomization.yaml").write_text(example.replace("../../deploy", deploy))
                self.cluster.kubectl("apply", "-k", blue)
        self.rolled_out()

    def remove(self) -> None:
        """Leaves the namespace and the CRDs."""
        ours = ["--selector=app.kubernetes.io/part-of=keyturn", "--all-namespaces"]
        self.cluster.kubectl("delete", "deployments", *ours)
        eventually("Keyturn's pods have gone", lambda: ensure(not self.pods(), "some are left"))
        self.cluster.kubectl("delete", "roles,rolebindings,clusterroles,clusterrolebindings", *ours)

    def pods(self) -> list[Object]:
        return self.cluster.all("Pod", self.home)

    def deployments(self) -> list[str]:
        return [deployment["metadata"]["name"] for deployment in self.cluster.all("Deployment", self.home)]

    def rolled_out(self) -> None:
        def check() -> None:
            deployments, pods = self.cluster.all("Deployment", self.home), self.pods()
            states = {pod["metadata"]["name"]: pod["status"].get("containerStatuses") for pod in pods}
            for deployment in deployments:
                status = deployment["status"]
                ensure(status.get("observedGeneration") == deployment["metadata"]["generation"], status)
                counts = {status.get(count) for count in ["replicas", "updatedReplicas", "readyReplicas"]}
                ensure(counts == {deployment["spec"]["replicas"]}, states)
            ensure(len(pods) == sum(deployment["spec"]["replicas"] for deployment in deployments), states)
            for deployment in deployments:
                self.leader(deployment["metadata"]["name"])

        eventually("Keyturn has rolled out, and each controller has a leader", check)

    def lease(self, controller: str) -> Object:
        return dict(self.cluster.get("Lease", self.home, LEASES[controller])["spec"])

    def leader(self, controller: str) -> Object:
        """The pod that the Lease names."""
        holder = self.lease(controller).get("holderIdentity", "")
        ensure(holder, f"nobody leads {controller}")
        return self.cluster.get("Pod", self.home, holder.partition("_")[0])

    def holders(self) -> dict[str, str]:
        return {name: self.lease(name).get("holderIdentity", "") for name in self.deployments()}

    def succeeded(self, before: dict[str, str]) -> None:
        def check() -> None:
            now = self.holders()
            ensure(all(now[name] not in ("", holder) for name, holder in before.items()), now)

        eventually("another process holds each Lease", check)
        self.rolled_out()

    def kill_leaders(self) -> None:
        before = self.holders()
        for controller in before:
            # The kubelet reports whole seconds, so an end in the second of the acquisition proves nothing.
            acquired = datetime.fromisoformat(self.lease(controller)["acquireTime"]).timestamp()
            eventually("that second is over", partial(is_past, int(acquired) + 1))
            node.kill(self.leader(controller)["status"]["containerStatuses"][0]["containerID"])
        self.succeeded(before)

    def delete_leaders(self) -> None:
        before = self.holders()
        for controller in before:
            self.cluster.delete("Pod", self.home, self.leader(controller)["metadata"]["name"])
        self.succeeded(before)

    def roll(self) -> None:
        before = self.holders()
        self.cluster.kubectl("rollout", "restart", "deployment", f"--namespace={self.home}")
        self.succeeded(before)
