"""The program in a consumer's pod. It lists buckets once a second, with boto3 or rclone.

Usage: consumer.py CLIENT

Each client finds the key by its own rules, once, as it does in any long-lived program. Every call adds a line
to /shared/POD.calls. The test steers a pod through two files:

    /shared/POD.finish   The pod exits with success
    /shared/unready      A pod that starts meanwhile is not ready until the file has gone
"""

import base64
import configparser
import json
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

SHARED = Path("/shared")
POD = os.environ["POD_NAME"]
ENDPOINT = os.environ["AWS_ENDPOINT_URL"]
RCLONE_CONFIG = os.environ.get("RCLONE_CONFIG", "")
READY_PORT = 8080
REFUSALS = [
    "InvalidAccessKeyId",
    "SignatureDoesNotMatch",
    "AccessDenied",
    "InvalidIdentityToken",
    "ExpiredToken",
]
# A real program finishes its work after SIGTERM, and needs its key for that.
CALLS_AFTER_SIGTERM = 3
# For each token that boto3 has sent to STS during this call, the id of the key that signed it.
SIGNERS: list[str] = []


def note_signer(params: dict[str, str], **_: Any) -> None:
    header = params["WebIdentityToken"].partition(".")[0]
    SIGNERS.append(json.loads(base64.urlsafe_b64decode(header + "=="))["kid"])


def with_boto3() -> Callable[[], object]:
    import boto3

    # A retry would hide a refusal. The variable also reaches the client that boto3 makes for STS.
    os.environ["AWS_MAX_ATTEMPTS"] = "1"
    session = boto3.Session()
    session.events.register("provide-client-params.sts.AssumeRoleWithWebIdentity", note_signer)
    client = session.client("s3", endpoint_url=ENDPOINT)
    return lambda: client.list_buckets()


def with_rclone() -> Callable[[], object]:
    import http.client

    server = ["rclone", "rcd", "--rc-no-auth", "--rc-addr=127.0.0.1:5572", "--retries=1"]
    server += ["--low-level-retries=1", f"--config={RCLONE_CONFIG}"]
    remote = [] if RCLONE_CONFIG else ["--s3-provider=Other", "--s3-env-auth", f"--s3-endpoint={ENDPOINT}"]
    name = "store:" if RCLONE_CONFIG else ":s3:"
    # rclone takes a CA by its own flag, and refuses the SDK's variable.
    ca = os.environ.pop("AWS_CA_BUNDLE")
    rclone = subprocess.Popen([*server, *remote, f"--ca-cert={ca}"])
    while rclone.poll() is None:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", 5572)) == 0:
                break
        time.sleep(0.1)

    def call() -> None:
        connection = http.client.HTTPConnection("127.0.0.1", 5572)
        connection.request("POST", f"/operations/list?fs={name}&remote=")
        with connection.getresponse() as answer:
            body = json.load(answer)
            if answer.status != 200:
                raise RuntimeError(body["error"])

    return call


def key_id() -> str:
    """Or the role's ARN."""
    if key := os.environ.get("AWS_ACCESS_KEY_ID"):
        return key
    file = configparser.ConfigParser()
    if RCLONE_CONFIG:
        file.read(RCLONE_CONFIG)
        return file["store"]["access_key_id"]
    file.read(os.environ["AWS_SHARED_CREDENTIALS_FILE"])
    return file["default"].get("role_arn") or file["default"]["aws_access_key_id"]


def main() -> None:
    signals: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: signals.append(number))
    # Read before the client does, so that a pod with the old key is never taken for one with the new.
    key = key_id()
    call = {"boto3": with_boto3, "rclone": with_rclone}[sys.argv[1]]()
    ready = None
    left = CALLS_AFTER_SIGTERM
    while left and not (SHARED / f"{POD}.finish").exists():
        record = {"pod": POD, "key": key, "began": time.time(), "outcome": "accepted", "error": ""}
        try:
            call()
        except Exception as error:  # noqa: BLE001 - whatever went wrong is recorded
            refused = any(code in str(error) for code in REFUSALS)
            record |= {"outcome": "refused" if refused else "failed", "error": str(error)}
        with (SHARED / f"{POD}.calls").open("a") as calls:
            calls.write(json.dumps(record | {"signers": SIGNERS}) + "\n")
        SIGNERS.clear()
        if not ready and not (SHARED / "unready").exists():
            ready = socket.create_server(("", READY_PORT), backlog=4096)
        left -= bool(signals)
        time.sleep(1)


if __name__ == "__main__":
    main()
