"""Serves moto on loopback with authentication on, and with the rules of AWS that moto lacks.

Usage: moto_serve.py PORT REGION

moto keeps the state, checks signatures and policy syntax, and renders the answers. A call with the
header X-Testbed-Admin skips authentication, and one with X-Testbed-Check is not recorded as a use of
its key. S3 is called in path style. These paths take and give JSON:

/testbed            Takes settings, and gives the users.
/testbed/keys       Gives a user's keys with their secrets, after adding any that it is given.
/testbed/roles      Gives the roles.
/testbed/providers  Gives the OIDC providers.
/testbed/buckets    Gives the buckets, after making those named in `foreign` in another account.
/testbed/public     Gives the text at `url`, as STS would fetch it.
"""

import io
import json
import logging
import re
import sys
import threading
from collections.abc import Callable, Iterable
from datetime import datetime
from html import unescape
from typing import Any

import aws_iam
import aws_s3
import aws_sts
import flask
from aws_access import authorize
from aws_account import IAM, REGION, SETTINGS, AwsError, form_of
from moto import settings
from moto.core.responses import BaseResponse
from moto.iam import models
from moto.iam.access_control import IAMRequestBase, S3IAMRequest
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server
from werkzeug.wrappers import Request, Response


def admit(call: Any, request_class: Any, resource: str = "*") -> None:
    """Stands in for moto's authentication step, which every call passes."""
    form = {} if request_class is S3IAMRequest else form_of(call)
    if "X-Testbed-Admin" not in call.headers and form.get("Action") != aws_sts.ACTION:
        if "Authorization" not in call.headers:
            raise AwsError(403, "MissingAuthenticationToken", "Request is missing Authentication Token")
        IAMRequestBase.check_action_permitted = lambda request, resource: authorize(request, form, resource)
        # moto would encode a form anew, and so refuse a signature over any other encoding.
        call.raw_body = flask.request.environ["testbed.body"]
        moto_admit(call, request_class, resource)
    aws_iam.check_limits(form)


def record_use(*args: Any, **kwargs: Any) -> None:
    if "X-Testbed-Check" not in flask.request.headers:
        moto_record_use(*args, **kwargs)


def exchange_keys(user: str, add: list[dict[str, str]]) -> list[dict[str, str]]:
    for given in add:
        key = IAM.get_user(user).create_access_key("AKIA")
        key.access_key_id, key.secret_access_key = given["id"], given["secret"]
        key.create_date = datetime.fromisoformat(given["created"].removesuffix("Z"))
        IAM.access_keys[key.access_key_id] = key
    return [
        {"id": key.access_key_id, "secret": key.secret_access_key, "created": f"{key.create_date:%FT%TZ}"}
        for key in IAM.get_user(user).access_keys
    ]


def control(path: str, given: dict[str, Any]) -> Any:
    match path:
        case "/testbed":
            SETTINGS.update(given)
            return [aws_iam.describe_user(IAM.users[name]) for name in sorted(IAM.users)]
        case "/testbed/keys":
            return exchange_keys(**given)
        case "/testbed/roles":
            return sorted(map(aws_iam.describe_role, IAM.roles.values()), key=lambda role: role["name"])
        case "/testbed/providers":
            return list(map(aws_iam.describe_provider, IAM.open_id_providers.values()))
        case "/testbed/buckets":
            for name in given.get("foreign", []):
                aws_s3.create_foreign_bucket(name)
            return aws_s3.describe_buckets()
        case "/testbed/public":
            return aws_sts.fetch(given["url"]).decode(errors="replace")
    raise AwsError(404, "NotFound", f"There is no {path}")


def answer(environ: dict[str, Any]) -> Response:
    request = Request(environ)
    body = environ["testbed.body"] = request.get_data()
    environ["wsgi.input"] = io.BytesIO(body)
    bucket, _, key = request.path[1:].partition("/")
    if bucket == "testbed":
        return Response(json.dumps(control(request.path, json.loads(body or "{}"))))
    if "Authorization" not in request.headers:
        if request.method == "GET" and bucket:
            return Response(aws_s3.read_as_stranger(bucket, key))
        if request.values.get("Action") == aws_sts.ACTION:
            # moto takes service and partition from this header.
            scope = f"unsigned/20000101/{REGION}/sts/aws4_request"
            environ["HTTP_AUTHORIZATION"] = f"AWS4-HMAC-SHA256 Credential={scope}, Signature=0"
    response = Response.from_app(MOTO, environ, buffered=True)
    # moto words some errors in a form of its own, and gives them all one request id.
    text = response.get_data(as_text=True) if response.status_code >= 400 else ""
    if "<ErrorResponse" in text and (found := re.search(r"<Code>(.*?)</Code>", text)):
        message = re.search(r"<Message>(.*?)</Message>", text, re.DOTALL)
        return AwsError(response.status_code, found[1], unescape(message[1]) if message else "").response()
    return response


def application(environ: dict[str, Any], start_response: Callable[..., Any]) -> Iterable[bytes]:
    # moto is not thread-safe.
    with LOCK:
        try:
            response = answer(environ)
        except AwsError as error:
            response = error.response()
        body: Iterable[bytes] = response(environ, start_response)
        return body


LOCK = threading.Lock()
MOTO = DomainDispatcherApplication(create_backend_app)
moto_admit, BaseResponse._authenticate_and_authorize_action = (
    BaseResponse._authenticate_and_authorize_action,
    admit,
)
moto_record_use, models.mark_account_as_visited = models.mark_account_as_visited, record_use
aws_iam.install()
aws_s3.install()
aws_sts.install()
settings.INITIAL_NO_AUTH_ACTION_COUNT = 0
logging.getLogger("werkzeug").setLevel(logging.WARNING)
make_server("127.0.0.1", int(sys.argv[1]), application, threaded=True).serve_forever()
