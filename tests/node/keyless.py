"""A root that begins as a key and becomes a role. Its policies and its Secret are the files in examples/aws."""

from cloud import ACCOUNT, Cloud
from cluster import Cluster, write
from places import REPOSITORY
from root import put

NAME = "keyturn-root"
POLICIES = ["root-policy-mint", "root-policy-federate", "root-policy-bucket"]


def example(name: str, bucket: str, issuer: str) -> str:
    values = {
        "ACCOUNT_ID": ACCOUNT,
        "CLUSTER_NAME": "test",
        "BUCKET_NAME": bucket,
        "ISSUER": issuer.removeprefix("https://"),
    }
    text = (REPOSITORY / f"examples/aws/{name}").read_text()
    for placeholder, value in values.items():
        text = text.replace(placeholder, value)
    return text


def begin_with_a_key(cluster: Cluster, cloud: Cloud, bucket: str, issuer: str) -> None:
    """A role cannot come first, since STS knows no token before the issuer is published."""
    cloud.iam.create_user(UserName=NAME)
    for name in POLICIES:
        document = example(f"{name}.json", bucket, issuer)
        made = cloud.iam.create_policy(PolicyName=name, PolicyDocument=document)
        cloud.iam.attach_user_policy(UserName=NAME, PolicyArn=made["Policy"]["Arn"])
    put(cluster, cloud.create_key(NAME))


def become_a_role(cluster: Cluster, cloud: Cloud, bucket: str, issuer: str) -> None:
    """The key is deleted, so whatever Keyturn does from now on, it does as the role."""
    trust = example("root-trust.json", bucket, issuer)
    cloud.iam.create_role(RoleName=NAME, AssumeRolePolicyDocument=trust)
    for policy in cloud.iam.list_attached_user_policies(UserName=NAME)["AttachedPolicies"]:
        cloud.iam.attach_role_policy(RoleName=NAME, PolicyArn=policy["PolicyArn"])
    cluster.kubectl("replace", "-f", write("root-role.yaml", example("root-role.yaml", bucket, issuer)))
    [key] = cloud.keys(NAME)
    cloud.delete_key(NAME, key)
