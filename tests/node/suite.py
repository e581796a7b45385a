"""Which cases there are, and which installation each runs on. run.py starts this inside the namespaces.

Usage: suite.py BINARIES [WORD...]

The stages run one after another, and the cases of a stage side by side.
"""

import itertools
import sys
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import archive
import beside
import federation
import installation
import machine
import node
import rotations
from app import App
from cloud import Cloud
from cluster import Cluster
from keyturn import HOME, Keyturn, publish
from places import LOGS
from root import Root
from workloads import SHAPES, WAYS, Workload

BY_KIND = {
    "CronJob": rotations.is_waited_for_and_never_restarted,
    "Pod": rotations.keeps_the_old_key_and_is_named,
    "Deployment": rotations.is_restarted_and_never_refused,
    "StatefulSet": rotations.is_restarted_and_never_refused,
    "DaemonSet": rotations.is_restarted_and_never_refused,
}
DEPLOYMENT = Workload("Deployment", "mount", "boto3")
RESTARTABLE = [
    DEPLOYMENT,
    Workload("StatefulSet", "subpath", "rclone"),
    Workload("DaemonSet", "variables", "rclone"),
]
SHAPED = [
    Workload("Deployment", "envfrom", "boto3"),
    Workload("Deployment", "velero", "boto3"),
    Workload("Deployment", "template", "rclone"),
]
BARE_PODS = [Workload("Pod", "mount", "boto3"), Workload("Pod", "variables", "rclone")]


@dataclass
class Case:
    subject: str
    claim: Callable[..., None]
    # The claim gets `given`, and then the applications.
    apps: list[App] = field(default_factory=list)
    given: tuple[object, ...] = ()

    @property
    def name(self) -> str:
        return f"{self.subject}: {self.claim.__name__}"


@dataclass
class Stage:
    cases: list[Case]
    prepare: Callable[[], None] | None = None


def stages(cluster: Cluster, cloud: Cloud, binaries: Path) -> Iterator[Stage]:
    keyturn, app = Keyturn(cluster), partial(App, cluster, cloud)
    minting = Root(cluster, cloud, "mint")
    copied = Root(cluster, cloud, "passthrough")
    minting.publish()

    # The clients take turns, so that every kind and every way meets both.
    clients = itertools.cycle(["boto3", "rclone"])
    grid = [Workload(kind, way, next(clients)) for kind in BY_KIND for way in WAYS]
    unready = rotations.new_pods_that_never_become_ready_leave_the_old_key_alive
    revocation = rotations.a_revocation_refuses_the_holders_and_restarts_those_that_it_can
    shaped = rotations.shaped_keys_come_through_a_rotation_of_the_root_and_of_their_key
    yield Stage(
        [
            *(Case(one.name, BY_KIND[one.kind], [app(one.name, [one])]) for one in grid),
            Case("unready", unready, [app("unready", [DEPLOYMENT])]),
            Case("revocation", revocation, [app("revocation", [DEPLOYMENT, *BARE_PODS])]),
            Case("shapes", shaped, [app("shapes", SHAPED, annotations=SHAPES)], (minting,)),
        ]
    )

    changed_root = rotations.a_changed_root_reaches_the_consumers_of_its_copy
    yield Stage(
        [
            Case("passthrough", changed_root, [app("passthrough", RESTARTABLE)], (copied,)),
            Case("image", archive.a_second_build_has_the_same_bytes, given=(binaries,)),
            Case("image", archive.the_pushed_image_has_its_user_labels_roots_and_licence),
        ],
        copied.publish,
    )

    copies = rotations.shaped_copies_come_through_a_rotation_of_the_root
    yield Stage(
        [Case("shapes", copies, [app("shaped-copies", SHAPED, annotations=SHAPES)], (copied,))],
        copied.publish,
    )

    round_trip = federation.a_pod_goes_to_a_role_through_a_new_signing_key_and_back
    worker = Workload("Deployment", "token", "boto3", account="worker")
    yield Stage(
        [Case("federation", round_trip, [app("federation", [worker])], (keyturn,))],
        partial(federation.install, keyturn, cloud),
    )

    def install(component: str, shard: bool = False) -> None:
        minting.publish()
        keyturn.install_with(component, shard)

    outlasts = rotations.a_rotation_outlasts_a_kill_a_deletion_and_an_update
    yield Stage(
        [Case("host-network", outlasts, [app("host-network", RESTARTABLE)], (keyturn,))],
        partial(install, "host-network"),
    )
    both = [app("high-availability", RESTARTABLE), app("shard", [DEPLOYMENT], shard="blue")]
    yield Stage(
        [Case("high-availability and shard", outlasts, both, (keyturn,))],
        partial(install, "high-availability", shard=True),
    )

    claims = [installation.the_cluster_operator_is_healthy, installation.the_roles_allowed_every_call]
    yield Stage([Case("installation", claim, given=(cluster,)) for claim in claims])

    def install_beside() -> None:
        minting.publish()
        keyturn.remove()
        beside.install(cluster, cloud)

    pauses = beside.a_rotation_pauses_while_the_mode_is_not_manual
    yield Stage([Case("openshift-beside", pauses, [app("beside", RESTARTABLE)])], install_beside)
    yield Stage(
        [Case("openshift-beside", installation.the_roles_allowed_every_call, given=(cluster, beside.HOME))]
    )


def passes(case: Case) -> bool:
    began, failure = time.monotonic(), ""
    try:
        case.claim(*case.given, *case.apps)
        for app in case.apps:
            app.remove()
            app.no_call_failed()
    except Exception:  # noqa: BLE001 - the other cases go on
        failure = traceback.format_exc()
    counts = sum((app.counts() for app in case.apps), Counter[str]())
    calls = f", {counts['accepted']} calls accepted, {counts['refused']} refused" if case.apps else ""
    verdict = "FAILED" if failure else "ok    "
    print(f"{verdict} {case.name} ({time.monotonic() - began:.0f} s{calls})\n{failure}", end="")
    return not failure


def main(binaries: Path, words: list[str]) -> int:
    began = time.monotonic()
    machine.prepare()
    with ThreadPoolExecutor() as pool:
        starting = pool.submit(Cloud)
        cluster = Cluster()
        node.start(cluster)
        publish(binaries)
        cloud = starting.result()
    cluster.create("Namespace", "", HOME)
    cluster.create("ConfigMap", HOME, "cco-trusted-ca", {"data": {"ca-bundle.crt": cloud.ca}})
    cluster.create("Secret", "kube-system", "aws-creds")
    Keyturn(cluster).install_from_one_file()
    node.initialize(cluster)
    print(f"Keyturn runs from install.yaml ({time.monotonic() - began:.0f} s)")

    results: list[bool] = []
    try:
        for stage in stages(cluster, cloud, binaries):
            cases = [case for case in stage.cases if not words or any(word in case.name for word in words)]
            if cases:
                if stage.prepare:
                    stage.prepare()
                with ThreadPoolExecutor(len(cases)) as pool:
                    results += pool.map(passes, cases)
            # What a failed case leaves behind would disturb the next stage.
            if not all(results):
                break
    finally:
        kinds = "pods,events,deployments,statefulsets,daemonsets,jobs,leases"
        (LOGS / "objects.yaml").write_text(cluster.kubectl("get", kinds, "-A", "-o", "yaml"))
    print(f"{sum(results)} of {len(results)} cases passed ({time.monotonic() - began:.0f} s)")
    return 0 if results and all(results) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:]))
