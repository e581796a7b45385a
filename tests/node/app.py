"""An application: a namespace, a request for its Secret, and workloads that count their calls."""

import base64
import configparser
import json
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import workloads
from cloud import Cloud
from cluster import Cluster, Object, condition
from keyturn import HOME
from places import WORK
from waiting import ensure, eventually
from workloads import SECRET, Workload

T = TypeVar("T")
REQUEST = "CredentialsRequest"
MAX_OVERLAP = 10
# The waits for the cloud's propagation and for the kubelet's cache keep their defaults.
OVERLAPS = {"keyturn.dev/min-overlap": "1s", "keyturn.dev/max-overlap": f"{MAX_OVERLAP}s"}
STATEMENT = {"effect": "Allow", "action": ["s3:ListAllMyBuckets"], "resource": "*"}
PROVIDER = {
    "apiVersion": "cloudcredential.openshift.io/v1",
    "kind": "AWSProviderSpec",
    "statementEntries": [STATEMENT],
}


@dataclass(frozen=True)
class Call:
    pod: str
    # The id of an access key, or a role's ARN.
    key: str
    began: float
    outcome: str
    error: str
    # The ids of the keys that signed the tokens which the pod exchanged for this call.
    signers: list[str]


def calls_in(shared: Path) -> list[Call]:
    # What follows the last line break is still being written.
    lines = [line for file in shared.glob("*.calls") for line in file.read_text().split("\n")[:-1]]
    return [Call(**json.loads(line)) for line in lines]


@dataclass
class App:
    cluster: Cluster
    cloud: Cloud
    name: str
    consumers: list[Workload]
    shard: str = ""
    annotations: dict[str, str] = field(default_factory=dict)
    # The key that the case takes from its holders on purpose.
    revoked: str | None = None

    @property
    def shared(self) -> Path:
        return WORK / "calls" / self.name

    def start(self) -> str:
        """Returns the first key, once every consumer has used it and is ready."""
        self.shared.mkdir(parents=True)
        (self.shared / "ca.pem").write_text(self.cloud.ca)
        self.cluster.create("Namespace", "", self.name)
        spec: Object = {"secretRef": {"namespace": self.name, "name": SECRET}, "providerSpec": PROVIDER}
        accounts = sorted({consumer.account for consumer in self.consumers} - {"default"})
        for account in accounts:
            self.cluster.create("ServiceAccount", self.name, account)
        if accounts:
            spec["serviceAccountNames"] = accounts
        metadata = {
            "annotations": OVERLAPS | self.annotations,
            "labels": {"keyturn.dev/shard": self.shard} if self.shard else {},
        }
        self.cluster.create(REQUEST, HOME, self.name, {"metadata": metadata, "spec": spec})
        key = self.until("the Secret has a key", self.key)
        self.until("pods can be made", lambda: self.cluster.get("ServiceAccount", self.name, "default"))
        for consumer in self.consumers:
            self.create(consumer)
        self.calls_succeed(key)
        self.until("the pods are ready", lambda: ensure(all(self.readiness().values()), self.readiness()))
        return key

    def create(self, consumer: Workload) -> None:
        self.cluster.create(
            consumer.kind, self.name, consumer.name, {"spec": workloads.spec(consumer, self.shared)}
        )
        if consumer.kind == "CronJob":
            # With a run overdue, it starts one now and not at the next minute.
            overdue = {"lastScheduleTime": time.strftime("%FT%TZ", time.gmtime(time.time() - 90))}
            self.cluster.patch("CronJob", self.name, f"{consumer.name}/status", {"status": overdue})

    def remove(self) -> None:
        """Stops the consumers, and only then deletes the request, which takes their key."""
        for consumer in self.consumers:
            self.cluster.delete(consumer.kind, self.name, consumer.name)
        eventually("the pods have gone", lambda: ensure(not self.pods(), list(self.pods())))
        self.cluster.delete(REQUEST, HOME, self.name)

        def has_gone() -> None:
            names = [request["metadata"]["name"] for request in self.cluster.all(REQUEST, HOME)]
            ensure(self.name not in names, "it is still there")

        eventually("the request has gone", has_gone)

    def request(self) -> Object:
        return self.cluster.get(REQUEST, HOME, self.name)

    def annotate(self, name: str, value: str) -> None:
        change = {"metadata": {"annotations": {f"keyturn.dev/{name}": value}}}
        self.cluster.patch(REQUEST, HOME, self.name, change)

    def key(self) -> str:
        """The id of the Secret's access key, or the ARN of its role."""
        data = self.cluster.get("Secret", self.name, SECRET)["data"]
        if "aws_access_key_id" in data:
            return base64.b64decode(data["aws_access_key_id"]).decode()
        file = configparser.ConfigParser()
        file.read_string(base64.b64decode(data["credentials"]).decode())
        return file["default"]["role_arn"]

    def cloud_keys(self) -> dict[str, str]:
        return self.cloud.keys(self.request()["status"]["providerStatus"]["user"])

    def pods(self) -> dict[str, Object]:
        return {pod["metadata"]["name"]: pod for pod in self.cluster.all("Pod", self.name)}

    def readiness(self) -> dict[str, bool]:
        return {name: condition(pod, "Ready").get("status") == "True" for name, pod in self.pods().items()}

    def calls(self) -> list[Call]:
        return calls_in(self.shared)

    def counts(self) -> Counter[str]:
        return Counter(call.outcome for call in self.calls())

    def no_call_failed(self) -> None:
        allowed = [("refused", self.revoked)]
        bad = [c for c in self.calls() if c.outcome != "accepted" and (c.outcome, c.key) not in allowed]
        assert not bad, f"{len(bad)} calls did not succeed. The first is {bad[0]}"

    def until(self, claim: str, check: Callable[[], T]) -> T:
        """Waits, and gives up at the first call that fails."""

        def guarded() -> T:
            self.no_call_failed()
            return check()

        return eventually(claim, guarded)

    def calls_end(self, outcome: str, key: str, consumers: list[Workload], after: float = 0) -> None:
        """Waits until each consumer has had this outcome, in a call that began from now on."""
        since = max(time.time(), after)

        def check() -> None:
            pods = {c.pod for c in self.calls() if (c.outcome, c.key) == (outcome, key) and c.began > since}
            silent = [one.name for one in consumers if not any(pod.startswith(one.name) for pod in pods)]
            ensure(not silent, f"not so for {silent}, with the pods {self.readiness()}")

        self.until(f"every consumer has a call with {key} {outcome}", check)

    def calls_succeed(self, key: str, after: float = 0) -> None:
        self.calls_end("accepted", key, self.consumers, after)

    def published(self, old: str) -> str:
        self.until("the Secret has a new key", lambda: ensure(self.key() != old, self.request()["status"]))
        return self.key()

    def rotating(self, *reasons: str, naming: str = "") -> None:
        def check() -> None:
            found = condition(self.request(), "Rotating")
            ensure(found.get("reason") in reasons and naming in found["message"], found)

        self.until(f"condition Rotating has a reason of {reasons} and names {naming!r}", check)

    def cloud_has(self, keys: dict[str, str]) -> None:
        def check() -> None:
            found = self.cloud_keys()
            ensure(found == keys, f"it has {found}, and Rotating is {condition(self.request(), 'Rotating')}")

        self.until(f"the cloud has {keys}", check)
