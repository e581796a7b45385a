"""The case in which a pod has a role in place of a key, and the cluster's signing key changes under it."""

import base64
import json
import time

import keyless
import node
import workloads
from app import App, calls_in
from botocore.exceptions import ClientError
from cloud import REGION, Cloud
from cluster import Object, audit_events, condition, signing_key
from keyturn import Keyturn
from waiting import NotYet, ensure
from workloads import AUDIENCE, Workload

BUCKET = "test-oidc"
ISSUER = f"https://{BUCKET}.s3.{REGION}.amazonaws.com"
RETENTION = 15
SETTINGS = [
    "KEYTURN_CREDENTIALS_MODE=Mint",
    f"KEYTURN_OIDC_BUCKET={BUCKET}",
    f"KEYTURN_OIDC_KEY_RETENTION={RETENTION}s",
]
# boto3 renews credentials that last under 15 minutes before each call, so no session hides a refused token.
# Keyturn's own expire several times during the case.
SESSION = 30
STRANGER = Workload("Pod", "token", "boto3", account="stranger")


def install(keyturn: Keyturn, cloud: Cloud) -> None:
    cloud.limit_sessions(SESSION)
    keyturn.cluster.change_issuer(ISSUER)
    keyless.begin_with_a_key(keyturn.cluster, cloud, BUCKET, ISSUER)
    keyturn.install_with(None, more=SETTINGS)


def header_and_claims(token: str) -> Object:
    header, claims = (json.loads(base64.urlsafe_b64decode(part + "==")) for part in token.split(".")[:2])
    return dict(header | claims)


def bucket_has(app: App, key_ids: set[str]) -> None:
    def check() -> None:
        try:
            keys = json.load(app.cloud.s3.get_object(Bucket=BUCKET, Key="keys.json")["Body"])["keys"]
        except ClientError as error:
            raise NotYet(str(error)) from None
        found = {key["kid"] for key in keys}
        ensure(found == key_ids, found)

    app.until(f"the bucket has the signing keys {key_ids}", check)


def verdict_on(cloud: Cloud, role: str, token: str) -> str:
    try:
        cloud.sts.assume_role_with_web_identity(RoleArn=role, RoleSessionName="test", WebIdentityToken=token)
    except ClientError as error:
        return str(error.response["Error"]["Code"])
    return "accepted"


def tokens_are_accepted(app: App, signer: str) -> None:
    since = time.time()

    def check() -> None:
        recent = {one for call in app.calls() if call.began > since for one in call.signers}
        ensure(signer in recent, f"its tokens are signed by {recent}")

    app.until(f"the pod exchanges a token that {signer} signed", check)


def uses_only_tokens_of(keyturn: Keyturn, signer: str) -> None:
    """A controller reads its token for the API server again once a minute."""
    used = {
        credential
        for event in audit_events()
        for credential in event["user"].get("extra", {}).get("authentication.kubernetes.io/credential-id", [])
    }
    for pod in keyturn.pods():
        name, tokens = pod["metadata"]["name"], [header_and_claims(token) for token in node.tokens_of(pod)]
        ensure({token["kid"] for token in tokens} == {signer}, f"{name} has a token of another key")
        ensure(any(f"JTI={token['jti']}" in used for token in tokens), f"{name} has not used its new token")


def is_ready_in_mode(app: App, mode: str) -> None:
    def check() -> None:
        request = app.request()
        is_ready = condition(request, "Ready").get("status") == "True"
        ensure(is_ready and request["status"].get("mode") == mode, request["status"])

    app.until(f"the request is ready in mode {mode}", check)


def change_to_a_role(app: App, key: str) -> str:
    user = app.request()["status"]["providerStatus"]["user"]
    app.annotate("mode", "federate")
    role = app.published(key)
    assert role in app.cloud.roles()
    app.calls_succeed(role)

    def key_is_disabled() -> None:
        ensure(app.cloud.keys(user) == {key: "Inactive"}, app.request()["status"])

    app.until("the key is disabled", key_is_disabled)
    app.annotate("keep-disabled", "1s")
    app.until("the user has gone", lambda: ensure(user not in app.cloud.users(), app.request()["status"]))
    is_ready_in_mode(app, "federate")
    app.calls_succeed(role)
    return role


def another_service_account_is_refused(app: App, role: str) -> None:
    """Its pod has the same Secret, and a token for the same audience. Its calls are counted apart."""
    shared = app.shared / STRANGER.account
    shared.mkdir()
    (shared / "ca.pem").write_text(app.cloud.ca)
    app.cluster.create("ServiceAccount", app.name, STRANGER.account)
    app.cluster.create("Pod", app.name, STRANGER.name, {"spec": workloads.spec(STRANGER, shared)})
    app.until("the stranger has called", lambda: ensure(calls_in(shared), app.readiness()))
    app.cluster.delete("Pod", app.name, STRANGER.name)
    app.until("the stranger has gone", lambda: ensure(STRANGER.name not in app.pods(), "it is still there"))
    for call in calls_in(shared):
        assert call.key == role, call
        assert "(AccessDenied) when calling the AssumeRoleWithWebIdentity" in call.error, call


def rotate_the_signing_key(keyturn: Keyturn, app: App, role: str) -> None:
    """No container restarts, neither the consumer's nor Keyturn's."""
    cluster, [worker] = app.cluster, app.consumers

    def containers() -> set[str]:
        pods = [*app.pods().values(), *keyturn.pods()]
        return {pod["status"]["containerStatuses"][0]["containerID"] for pod in pods}

    before, [old], old_file, new_file = containers(), cluster.key_ids(), cluster.signer, signing_key("second")
    old_token = cluster.token_for(app.name, worker.account, AUDIENCE)

    # The new key is published before it signs anything.
    cluster.start_api_server([old_file, new_file])
    [new] = cluster.key_ids() - {old}
    bucket_has(app, {old, new})
    cluster.start_api_server([new_file, old_file])
    tokens_are_accepted(app, old)

    # Left alone, the kubelet would replace the tokens within 48 minutes.
    node.start_kubelet()
    tokens_are_accepted(app, new)
    app.until("Keyturn uses new tokens", lambda: uses_only_tokens_of(keyturn, new))
    assert verdict_on(app.cloud, role, old_token) == "accepted"

    last_served = time.monotonic()
    cluster.start_api_server([new_file])
    bucket_has(app, {new})
    # A slow machine can only make this longer.
    assert time.monotonic() - last_served > RETENTION
    assert verdict_on(app.cloud, role, old_token) == "InvalidIdentityToken"
    tokens_are_accepted(app, new)
    assert containers() == before


def change_to_a_key(app: App, role: str) -> None:
    app.annotate("mode", "mint")
    key = app.published(role)
    app.calls_succeed(key)
    app.until("the role has gone", lambda: ensure(role not in app.cloud.roles(), app.request()["status"]))
    is_ready_in_mode(app, "mint")
    app.cloud_has({key: "Active"})
    app.calls_succeed(key)


def a_pod_goes_to_a_role_through_a_new_signing_key_and_back(keyturn: Keyturn, app: App) -> None:
    key = app.start()
    bucket_has(app, app.cluster.key_ids())
    role = change_to_a_role(app, key)
    another_service_account_is_refused(app, role)
    keyless.become_a_role(app.cluster, app.cloud, BUCKET, ISSUER)
    rotate_the_signing_key(keyturn, app, role)
    change_to_a_key(app, role)
