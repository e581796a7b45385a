"""The consumers' manifests. None has an annotation or a label of Keyturn's."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

import cloud
from cluster import Object
from node import BUSYBOX_IMAGE
from places import CLIENTS, HERE

SECRET = "cloud-credentials"
WAYS = ["mount", "subpath", "variables"]
RCLONE_REMOTE = f"[store]\ntype = s3\nprovider = Other\nendpoint = {cloud.URL}\n"
RCLONE_KEY = "access_key_id = {{ aws_access_key_id }}\nsecret_access_key = {{ aws_secret_access_key }}\n"
# What a request needs for the ways envfrom, velero and template.
SHAPES = {
    "keyturn.dev/secret-format": "env,velero",
    "keyturn.dev/secret-template": json.dumps({"rclone.conf": RCLONE_REMOTE + RCLONE_KEY}),
}
# The one key of the Secret that such a pod mounts, and the variable that names its file.
FILES = {"velero": ("cloud", "AWS_SHARED_CREDENTIALS_FILE"), "template": ("rclone.conf", "RCLONE_CONFIG")}
# A pod of the way `token` mounts the Secret, and also a token for a role.
AUDIENCE = "openshift"
TOKEN_FOLDER = "/var/run/secrets/openshift/serviceaccount"
# No image can be pulled, so a pod borrows Python, boto3 and rclone from this machine.
BORROWED = sorted({"/usr", "/lib", "/lib64", sys.base_prefix, sys.prefix, str(CLIENTS), str(HERE)})


@dataclass(frozen=True)
class Workload:
    kind: str
    way: str
    client: str
    account: str = "default"

    @property
    def name(self) -> str:
        return f"{self.kind.lower()}-{self.way}-{self.client}"


def variables(values: dict[str, str]) -> list[Object]:
    return [{"name": name, "value": value} for name, value in values.items()]


def pod_spec(workload: Workload, shared: Path) -> Object:
    borrowed = {f"borrowed-{n}": path for n, path in enumerate(BORROWED) if Path(path).exists()}
    volumes: list[Object] = [{"name": name, "hostPath": {"path": path}} for name, path in borrowed.items()]
    mounts: list[Object] = [
        {"name": name, "mountPath": path, "readOnly": True} for name, path in borrowed.items()
    ]
    volumes.append({"name": "shared", "hostPath": {"path": str(shared)}})
    mounts.append({"name": "shared", "mountPath": "/shared"})
    env = variables(
        {
            "PATH": str(CLIENTS),
            "AWS_ENDPOINT_URL": cloud.URL,
            "AWS_DEFAULT_REGION": cloud.REGION,
            "AWS_CA_BUNDLE": "/shared/ca.pem",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
    )
    env.append({"name": "POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}})
    sources: list[Object] = []
    if workload.way == "envfrom":
        sources.append({"secretRef": {"name": SECRET}})
    elif workload.way in FILES:
        key, variable = FILES[workload.way]
        secret = {"secretName": SECRET, "items": [{"key": key, "path": key}]}
        volumes.append({"name": "credentials", "secret": secret})
        mounts.append({"name": "credentials", "mountPath": "/credentials"})
        env += variables({variable: f"/credentials/{key}"})
    elif workload.way == "variables":
        for key in ["aws_access_key_id", "aws_secret_access_key"]:
            env.append({"name": key.upper(), "valueFrom": {"secretKeyRef": {"name": SECRET, "key": key}}})
    else:
        places = {
            "token": {"mountPath": "/etc/cloud"},
            "mount": {"mountPath": "/etc/cloud"},
            "subpath": {"mountPath": "/etc/cloud/credentials", "subPath": "credentials"},
        }
        volumes.append({"name": "credentials", "secret": {"secretName": SECRET}})
        mounts.append({"name": "credentials", **places[workload.way]})
        env += variables({"AWS_SHARED_CREDENTIALS_FILE": "/etc/cloud/credentials"})
    if workload.way == "token":
        token = {"serviceAccountToken": {"audience": AUDIENCE, "path": "token"}}
        volumes.append({"name": "token", "projected": {"sources": [token]}})
        mounts.append({"name": "token", "mountPath": TOKEN_FOLDER, "readOnly": True})
    container = {
        "name": "main",
        "image": BUSYBOX_IMAGE,
        "command": [sys.executable, str(HERE / "consumer.py"), workload.client],
        "env": env,
        "envFrom": sources,
        "volumeMounts": mounts,
        "readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 1, "failureThreshold": 30},
    }
    account = {"serviceAccountName": workload.account, "automountServiceAccountToken": False}
    return {"containers": [container], "volumes": volumes, **account}


def spec(workload: Workload, shared: Path) -> Object:
    pod, labels = pod_spec(workload, shared), {"app": workload.name}
    if workload.kind == "Pod":
        return pod
    if workload.kind == "CronJob":
        job = {"spec": {"template": {"spec": pod | {"restartPolicy": "Never"}}}}
        return {"schedule": "* * * * *", "concurrencyPolicy": "Forbid", "jobTemplate": job}
    return {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}
