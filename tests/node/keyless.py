"""A root that begins as a key and becomes a role. It has only the policies in examples/aws."""

from cloud import ACCOUNT, Cloud
from cluster import Cluster
from places import REPOSITORY
from root import put

NAME = "keyturn-root"
POLICIES = ["root-policy-mint", "root-policy-federate", "root-policy-bucket"]
# Where the manifests mount cred-controller's token.
TOKEN_FILE = "/var/run/secrets/keyturn/serviceaccount/token"


def example(name: str, bucket: str, issuer: str) -> str:
    values = {
        "ACCOUNT_ID": ACCOUNT,
        "CLUSTER_NAME": "test",
        "BUCKET_NAME": bucket,
        "ISSUER": issuer.removeprefix("https://"),
    }
    text = (REPOSITORY / f"examples/aws/{name}.json").read_text()
    for placeholder, value in values.items():
        text = text.replace(placeholder, value)
    return text


def begin_with_a_key(cluster: Cluster, cloud: Cloud, bucket: str, issuer: str) -> None:
    """A role cannot come first, since STS knows no token before the issuer is published."""
    cloud.iam.create_user(UserName=NAME)
    for name in POLICIES:
        made = cloud.iam.create_policy(PolicyName=name, PolicyDocument=example(name, bucket, issuer))
        cloud.iam.attach_user_policy(UserName=NAME, PolicyArn=made["Policy"]["Arn"])
    put(cluster, cloud.create_key(NAME))


def become_a_role(cluster: Cluster, cloud: Cloud, bucket: str, issuer: str) -> None:
    """The key is deleted, so whatever Keyturn does from now on, it does as the role."""
    trust = example("root-trust", bucket, issuer)
    role = cloud.iam.create_role(RoleName=NAME, AssumeRolePolicyDocument=trust)["Role"]
    for policy in cloud.iam.list_attached_user_policies(UserName=NAME)["AttachedPolicies"]:
        cloud.iam.attach_role_policy(RoleName=NAME, PolicyArn=policy["PolicyArn"])
    put(cluster, {"role_arn": role["Arn"], "web_identity_token_file": TOKEN_FILE})
    [key] = cloud.keys(NAME)
    cloud.delete_key(NAME, key)
