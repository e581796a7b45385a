"""The one account that moto_serve.py serves: its state, its settings, and the form of calls and errors."""

import sys
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from html import escape
from typing import Any

from moto.iam.models import iam_backends
from moto.s3.models import s3_backends
from moto.sts.models import sts_backends
from moto.utilities.utils import get_partition
from werkzeug.wrappers import Response

ACCOUNT = "123456789012"
REGION = sys.argv[2]
PARTITION = get_partition(REGION)
IAM = iam_backends[ACCOUNT][PARTITION]
S3 = s3_backends[ACCOUNT][PARTITION]
STS = sts_backends[ACCOUNT][PARTITION]

Form = Mapping[str, str]


@dataclass
class Settings:
    simulation_page: int = 100
    # Denied by the simulator alone, as under a service control policy with conditions.
    simulator_denies: list[str] = field(default_factory=list)
    # The longest that a new session lasts, whatever its client asks for.
    session_seconds: float = 43200
    # By host, the `address` and `ca` of each web site that STS can reach besides S3.
    sites: dict[str, dict[str, str]] = field(default_factory=dict)
    account_blocks_public: bool = False

    def update(self, given: dict[str, Any]) -> None:
        vars(self).update(given, sites=self.sites | given.get("sites", {}))


SETTINGS = Settings()


class AwsError(Exception):
    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status, self.code, self.message = status, code, message

    def response(self) -> Response:
        request_id = str(uuid.uuid4())
        error = f"<Type>Sender</Type><Code>{self.code}</Code><Message>{escape(self.message)}</Message>"
        body = f"<ErrorResponse><Error>{error}</Error><RequestId>{request_id}</RequestId></ErrorResponse>"
        return Response(body, self.status, {"x-amzn-RequestId": request_id}, content_type="text/xml")


class S3Error(AwsError):
    def response(self) -> Response:
        request_id = uuid.uuid4().hex
        error = f"<Code>{self.code}</Code><Message>{escape(self.message)}</Message>"
        body = f"<Error>{error}<RequestId>{request_id}</RequestId></Error>"
        return Response(body, self.status, {"x-amz-request-id": request_id}, content_type="application/xml")


def form_of(call: Any) -> dict[str, str]:
    return {name: values[0] for name, values in call.querystring.items() if values}


def members(form: Form, name: str, suffix: str = "") -> list[str]:
    values: list[str] = []
    while (value := form.get(f"{name}.member.{len(values) + 1}{suffix}")) is not None:
        values.append(value)
    return values


def tags_in(form: Form) -> dict[str, str]:
    return dict(zip(members(form, "Tags", ".Key"), members(form, "Tags", ".Value"), strict=True))


def tags_of(entity: Any) -> dict[str, str]:
    """Of a user, a role or a provider, which may be None."""
    tags = getattr(entity, "tags", None) or []
    return {tag["Key"]: tag["Value"] for tag in (tags.values() if isinstance(tags, dict) else tags)}


def iam_arn(resource: str) -> str:
    return f"arn:{PARTITION}:iam::{ACCOUNT}:{resource}"


def provider_arn(url: str) -> str:
    return iam_arn(f"oidc-provider/{url.removeprefix('https://')}")


def find_role(name: str) -> Any:
    return next((role for role in IAM.roles.values() if role.name.lower() == name.lower()), None)
