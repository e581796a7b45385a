"""AWS, as pods see it: moto behind a DNS name and TLS. It refuses a key that is disabled or deleted."""

import contextlib
import json
import os
import select
import socket
import ssl
import threading
from typing import Any

import boto3
import trustme
import urllib3
from botocore.config import Config
from dnslib.server import DNSLogger, DNSServer
from dnslib.zoneresolver import ZoneResolver
from places import GATEWAY, REPOSITORY, TOOLS
from programs import serve

HOST = "aws.test"
URL = f"https://{HOST}"
REGION = "us-east-1"
ACCOUNT = "123456789012"
MOTO = ("127.0.0.1", 4566)
MOTO_URL = f"http://{MOTO[0]}:{MOTO[1]}"


def relay(client: socket.socket, tls: ssl.SSLContext) -> None:
    """Takes TLS off one connection."""
    with (
        contextlib.suppress(OSError),
        tls.wrap_socket(client, server_side=True) as outer,
        socket.create_connection(MOTO) as inner,
    ):
        while True:
            for source in [outer] if outer.pending() else select.select([outer, inner], [], [])[0]:
                if not (data := source.recv(65536)):
                    return
                (inner if source is outer else outer).sendall(data)


def client(service: str) -> Any:
    return boto3.client(
        service,
        endpoint_url=MOTO_URL,
        region_name=REGION,
        aws_access_key_id="admin",
        aws_secret_access_key="admin",
        config=Config(max_pool_connections=32),
    )


def admin(service: str) -> Any:
    def as_admin(request: Any, **_: Any) -> None:
        request.headers["X-Testbed-Admin"] = "true"

    made = client(service)
    made.meta.events.register("before-send", as_admin)
    return made


class Cloud:
    def __init__(self) -> None:
        script = REPOSITORY / "tests/tools/moto_serve.py"
        # Or moto takes the first part of our host's name for a bucket.
        settings = os.environ | {"S3_IGNORE_SUBDOMAIN_BUCKETNAME": "true"}
        serve("moto", MOTO, TOOLS / "moto/bin/python", script, str(MOTO[1]), REGION, env=settings)

        authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert(HOST).configure_cert(tls)
        self.ca: str = authority.cert_pem.bytes().decode()
        listener = socket.create_server((GATEWAY, 443), backlog=256)

        def accept() -> None:
            while True:
                threading.Thread(target=relay, args=(listener.accept()[0], tls), daemon=True).start()

        threading.Thread(target=accept, daemon=True).start()
        zone = ZoneResolver(f"{HOST}. 60 IN A {GATEWAY}")
        DNSServer(zone, GATEWAY, logger=DNSLogger(logf=lambda _: None)).start_thread()

        self.iam, self.s3, self.sts = admin("iam"), admin("s3"), client("sts")

    def limit_sessions(self, seconds: int) -> None:
        """Sets how long the credentials of a role last from now on."""
        answer = urllib3.request("POST", f"{MOTO_URL}/testbed", json={"session_seconds": seconds})
        assert answer.status == 200, answer.data

    def users(self) -> list[str]:
        return [user["UserName"] for user in self.iam.list_users()["Users"]]

    def roles(self) -> list[str]:
        return [role["Arn"] for role in self.iam.list_roles()["Roles"]]

    def create_user(self, name: str, allow: list[str]) -> None:
        statement = {"Effect": "Allow", "Action": allow, "Resource": "*"}
        policy = json.dumps({"Version": "2012-10-17", "Statement": [statement]})
        self.iam.create_user(UserName=name)
        self.iam.put_user_policy(UserName=name, PolicyName=name, PolicyDocument=policy)

    def create_key(self, user: str) -> dict[str, str]:
        """In the form of the root Secret."""
        key = self.iam.create_access_key(UserName=user)["AccessKey"]
        return {"aws_access_key_id": key["AccessKeyId"], "aws_secret_access_key": key["SecretAccessKey"]}

    def delete_key(self, user: str, key: str) -> None:
        self.iam.delete_access_key(UserName=user, AccessKeyId=key)

    def keys(self, user: str) -> dict[str, str]:
        """Whether each is Active or Inactive, by id."""
        keys = self.iam.list_access_keys(UserName=user)["AccessKeyMetadata"]
        return {key["AccessKeyId"]: key["Status"] for key in keys}
