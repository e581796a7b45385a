"""S3's rules of access: the permission for each call, a bucket's owner, and what a stranger may read."""

import base64
import hashlib
import json
import re
from collections.abc import Callable
from typing import Any

import flask
from aws_account import ACCOUNT, PARTITION, REGION, S3, SETTINGS, S3Error
from aws_policy import Decision, decide, is_public
from moto.iam.access_control import PermissionResult
from moto.s3.models import FakeBucket, PublicAccessBlock, s3_backends

STRANGER = "999999999999"
# By method and subresource, the permissions for calls on a bucket that are not named after the call.
BUCKET_ACTIONS = {
    ("HEAD", ""): "ListBucket",
    ("GET", "location"): "GetBucketLocation",
    ("GET", "policyStatus"): "GetBucketPolicyStatus",
    ("GET", "publicAccessBlock"): "GetBucketPublicAccessBlock",
    ("PUT", "publicAccessBlock"): "PutBucketPublicAccessBlock",
    ("DELETE", "publicAccessBlock"): "PutBucketPublicAccessBlock",
    ("DELETE", "tagging"): "PutBucketTagging",
}
NEED_CHECKSUM = {"policy", "publicAccessBlock", "tagging"}


def denied(message: str = "Access Denied") -> S3Error:
    return S3Error(403, "AccessDenied", message)


def find_bucket(name: str) -> Any:
    """In any account."""
    return S3.get_bucket(name) if name in s3_backends.bucket_accounts else None


def addressed() -> tuple[Any, str, str]:
    """The bucket, the key and the subresource of the present call, which is in path style."""
    name, _, key = flask.request.path[1:].partition("/")
    return find_bucket(name), key, next((name for name, value in flask.request.args.items() if not value), "")


def blocks_of(bucket: Any) -> dict[str, bool]:
    block = bucket.public_access_block.to_config_dict() if bucket.public_access_block else {}
    return {name[0].upper() + name[1:]: bool(value) for name, value in block.items()}


def is_blocked(bucket: Any, block: str) -> bool:
    return (SETTINGS.account_blocks_public and bucket.account_id == ACCOUNT) or blocks_of(bucket).get(
        block, False
    )


def decide_for_anyone(bucket: Any, action: str, resource: str) -> Decision:
    documents = [bucket.policy.decode()] if bucket and bucket.policy else []
    return decide(documents, action, resource, {"aws:SecureTransport": "true"}, ("AWS", "*"))


def authorize(action: str, resource: str, allowed: Callable[[str, str], bool]) -> None:
    """Refuses a signed call. `action` is moto's idea of it, and `allowed` asks the caller's policies."""
    call, (bucket, key, subresource) = flask.request, addressed()
    check_body(subresource)
    if key:
        action = action.replace("HeadObject", "GetObject")
    elif name := BUCKET_ACTIONS.get((call.method, subresource)):
        action = f"s3:{name}"
    for needed in [action, *(["s3:PutObjectTagging"] if "x-amz-tagging" in call.headers else [])]:
        if not allowed(needed, resource) or decide_for_anyone(bucket, needed, resource) == "explicitDeny":
            raise denied(f"The caller is not authorized to perform: {needed} on resource: {resource}")
    if bucket is None or action == "s3:CreateBucket":
        return
    if call.headers.get("x-amz-expected-bucket-owner", bucket.account_id) != bucket.account_id:
        raise denied()
    # Only who may list a bucket learns that a key is missing.
    if action == "s3:GetObject" and key not in bucket.keys and not allowed("s3:ListBucket", bucket.arn):
        raise denied()
    if action == "s3:PutBucketPolicy":
        check_policy(bucket, call.environ["testbed.body"])


def check_body(subresource: str) -> None:
    headers, body = flask.request.headers, flask.request.environ["testbed.body"]
    digest = headers.get("x-amz-content-sha256")
    if digest is None:
        raise S3Error(400, "InvalidRequest", "Missing required header for this request: x-amz-content-sha256")
    if re.fullmatch("[0-9a-f]{64}", digest) and digest != hashlib.sha256(body).hexdigest():
        raise S3Error(400, "XAmzContentSHA256Mismatch", "The content does not match x-amz-content-sha256.")
    for header, algorithm in [("content-md5", "md5"), ("x-amz-checksum-sha256", "sha256")]:
        if headers.get(header) not in [
            None,
            base64.b64encode(hashlib.new(algorithm, body).digest()).decode(),
        ]:
            raise S3Error(400, "BadDigest", f"The content does not match {header}.")
    checked = any(name.lower().startswith(("content-md5", "x-amz-checksum-")) for name, _ in headers)
    if flask.request.method == "PUT" and subresource in NEED_CHECKSUM and not checked:
        raise S3Error(400, "InvalidRequest", "Missing required header for this request: Content-MD5")


def check_policy(bucket: Any, document: bytes) -> None:
    try:
        public = is_public(document.decode())
    except (ValueError, KeyError, TypeError) as error:
        raise S3Error(400, "MalformedPolicy", "The policy is not valid JSON, or lacks an element") from error
    if public and is_blocked(bucket, "BlockPublicPolicy"):
        raise denied("Public policies are blocked by the BlockPublicPolicy block public access setting.")


def read_as_stranger(name: str, key: str, region: str | None = None) -> bytes:
    """`region` is that of the host, if it names one."""
    bucket = find_bucket(name)
    if bucket is None:
        raise S3Error(404, "NoSuchBucket", "The specified bucket does not exist")
    if region not in [None, bucket.region_name]:
        raise S3Error(301, "PermanentRedirect", "The bucket must be addressed at its own endpoint.")
    action, resource = ("s3:GetObject", f"{bucket.arn}/{key}") if key else ("s3:ListBucket", bucket.arn)
    if (
        is_blocked(bucket, "RestrictPublicBuckets")
        or decide_for_anyone(bucket, action, resource) != "allowed"
    ):
        raise denied()
    if not key:
        return "\n".join(sorted(bucket.keys)).encode()
    if found := S3.get_object(name, key):
        return bytes(found.value)
    raise denied()


def create_bucket(backend: Any, *args: Any, **kwargs: Any) -> Any:
    bucket = moto_create_bucket(backend, *args, **kwargs)
    bucket.public_access_block = PublicAccessBlock("true", "true", "true", "true")
    return bucket


def create_foreign_bucket(name: str) -> None:
    """It lets every account in, so only the expected owner keeps a client out of it."""
    s3_backends[STRANGER][PARTITION].create_bucket(name, REGION).public_access_block = None


def describe_buckets() -> list[dict[str, Any]]:
    return [
        {
            "name": bucket.name,
            "region": bucket.region_name,
            "tags": S3.tagger.get_tag_dict_for_resource(bucket.arn),
            "policy": json.loads(bucket.policy or "null"),
            "public_access_block": blocks_of(bucket),
            "objects": {name: key.value.decode(errors="replace") for name, key in bucket.keys.items()},
        }
        for bucket in map(find_bucket, sorted(s3_backends.bucket_accounts))
    ]


moto_create_bucket = type(S3).create_bucket


def install() -> None:
    type(S3).create_bucket = create_bucket
    # moto's own reading of a bucket's policy ignores conditions.
    FakeBucket.get_permission = lambda *_: PermissionResult.NEUTRAL
