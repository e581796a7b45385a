"""The root credential. One that mints has only the permissions in docs/reference/platforms/aws.md."""

import base64

from cloud import Cloud
from cluster import Cluster
from waiting import ensure, eventually

MINT = [
    *["iam:CreateUser", "iam:GetUser", "iam:TagUser", "iam:DeleteUser", "iam:SimulatePrincipalPolicy"],
    *["iam:PutUserPolicy", "iam:GetUserPolicy", "iam:DeleteUserPolicy"],
    *["iam:CreateAccessKey", "iam:ListAccessKeys", "iam:DeleteAccessKey"],
    *["iam:UpdateAccessKey", "iam:GetAccessKeyLastUsed"],
]
# Keyturn copies a root that may do the cluster's work and may not mint.
PASSTHROUGH = ["ec2:*", "elasticloadbalancing:*", "s3:*", "route53:*", "tag:*", "iam:Get*", "iam:List*"]
PASSTHROUGH += ["iam:PassRole", "iam:SimulatePrincipalPolicy"]
# With these it can replace its own key.
PASSTHROUGH += ["iam:CreateAccessKey", "iam:UpdateAccessKey", "iam:DeleteAccessKey"]


def put(cluster: Cluster, data: dict[str, str]) -> None:
    """Replaces all that the root Secret holds."""
    former = cluster.get("Secret", "kube-system", "aws-creds").get("data", {})
    cluster.patch("Secret", "kube-system", "aws-creds", {"data": dict.fromkeys(former), "stringData": data})


class Root:
    def __init__(self, cluster: Cluster, cloud: Cloud, mode: str) -> None:
        self.cluster, self.cloud, self.mode, self.user = cluster, cloud, mode, f"root-for-{mode}"
        cloud.create_user(self.user, {"mint": MINT, "passthrough": PASSTHROUGH}[mode])
        self.data = cloud.create_key(self.user)

    @property
    def key(self) -> str:
        return self.data["aws_access_key_id"]

    def publish(self) -> None:
        put(self.cluster, self.data)

        def is_in_use() -> None:
            annotations = self.cluster.get("Secret", "kube-system", "aws-creds")["metadata"].get(
                "annotations", {}
            )
            ensure(annotations.get("cloudcredential.openshift.io/mode") == self.mode, annotations)

        eventually(f"the root has mode {self.mode}", is_in_use)

    def replace(self) -> None:
        """Makes another key, and puts it into the root Secret."""
        self.data = self.cloud.create_key(self.user)
        self.publish()

    def rotate(self, settings: dict[str, str]) -> None:
        """Has the root replace its own key, and returns when the old one is deleted."""
        old, asked = self.key, settings | {"keyturn.dev/keep-disabled": "1s", "keyturn.dev/rotate": self.user}
        self.cluster.patch("Secret", "kube-system", "aws-creds", {"metadata": {"annotations": asked}})

        def has_rotated() -> dict[str, str]:
            keys, secret = self.cloud.keys(self.user), self.cluster.get("Secret", "kube-system", "aws-creds")
            data = {name: base64.b64decode(secret["data"][name]).decode() for name in self.data}
            new = data["aws_access_key_id"]
            progress = secret["metadata"]["annotations"].get("keyturn.dev/rotating", "")
            is_complete = progress.startswith("RotationComplete")
            ensure(new != old and keys == {new: "Active"} and is_complete, f"{keys}, {progress}")
            return data

        self.data = eventually("the root has a new key and no other", has_rotated)
