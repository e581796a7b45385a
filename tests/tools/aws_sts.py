"""AssumeRoleWithWebIdentity, which moto grants for any token.

The keys come from the issuer's published documents, read as a stranger reads them. AWS caches them for a
time that it does not document. Here they are read for each call, so a key that is missing for a moment shows.
"""

import base64
import http.client
import json
import re
import ssl
import time
from datetime import timedelta
from typing import Any
from urllib.parse import unquote, urlsplit

from aws_account import IAM, SETTINGS, STS, AwsError, Form, form_of, provider_arn
from aws_policy import decide, listed
from aws_s3 import read_as_stranger
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa
from moto.core.utils import utcnow
from moto.sts.responses import TokenResponse

ACTION = "AssumeRoleWithWebIdentity"
# S3's certificate does not cover a bucket with a dot in its name.
S3_HOST = re.compile(r"(?:(?P<bucket>[^.]+)\.)?s3(?:\.(?P<region>[^.]+))?\.amazonaws\.com(?:\.cn)?")
DISCOVERY_MEMBERS = [
    "issuer",
    "jwks_uri",
    "response_types_supported",
    "subject_types_supported",
    "id_token_signing_alg_values_supported",
]
HASHES = {"RS256": hashes.SHA256, "RS384": hashes.SHA384, "RS512": hashes.SHA512}
MOST_KEYS = 100
FETCH_SECONDS = 5


def invalid(message: str) -> AwsError:
    return AwsError(400, "InvalidIdentityToken", message)


def decode(text: str) -> bytes:
    return base64.urlsafe_b64decode(text + "==")


def fetch(url: str) -> bytes:
    """A GET without credentials. It reaches moto's buckets and the sites of the settings, and no other host."""
    parts = urlsplit(url)
    if parts.scheme == "https" and (host := S3_HOST.fullmatch(parts.netloc)):
        path = unquote(parts.path[1:])
        bucket, _, key = (f"{host['bucket']}/{path}" if host["bucket"] else path).partition("/")
        return read_as_stranger(bucket, key, host["region"])
    site = SETTINGS.sites.get(parts.netloc)
    if parts.scheme != "https" or site is None:
        raise AwsError(502, "Unreachable", f"{url} is not a public HTTPS address")
    tls = ssl.create_default_context(cadata=site["ca"])
    connection = http.client.HTTPSConnection(site["address"], timeout=FETCH_SECONDS, context=tls)
    try:
        connection.request("GET", parts.path)
        response = connection.getresponse()
        if response.status != 200:
            raise AwsError(502, "Unreachable", f"{url} answered {response.status}")
        return response.read()
    except (OSError, http.client.HTTPException) as error:
        raise AwsError(502, "Unreachable", f"{url}: {error}") from error
    finally:
        connection.close()


def published_key(issuer: str, key_id: Any) -> Any:
    try:
        discovery = json.loads(fetch(f"{issuer.rstrip('/')}/.well-known/openid-configuration"))
        if missing := [name for name in DISCOVERY_MEMBERS if not discovery.get(name)]:
            raise ValueError(f"the discovery document lacks {missing}")
        if discovery["issuer"] != issuer:
            raise ValueError("the discovery document is of another issuer")
        keys = [key for key in json.loads(fetch(discovery["jwks_uri"]))["keys"] if key["kty"] == "RSA"]
        if len(keys) > MOST_KEYS:
            raise ValueError("there are too many keys")
        key = {key["kid"]: key for key in keys}[key_id]
        return rsa.RSAPublicNumbers(*(int.from_bytes(decode(key[name])) for name in "en")).public_key()
    except (AwsError, ValueError, KeyError, TypeError, AttributeError) as error:
        # AWS gives no cause. This one is for whoever reads a failed test.
        raise invalid(f"Couldn't retrieve verification key from your identity provider: {error!r}") from error


def verify(token: str) -> tuple[Any, str, str]:
    """The provider, the subject and the audience of a good token."""
    try:
        signed, _, tail = token.rpartition(".")
        header, claims = (json.loads(decode(part)) for part in signed.split("."))
        signature, algorithm, key_id = decode(tail), HASHES[header["alg"]](), header["kid"]
        issuer, subject, audiences = str(claims["iss"]), str(claims["sub"]), listed(claims["aud"])
        start, end = float(claims.get("nbf", claims["iat"])), float(claims["exp"])
    except (ValueError, KeyError, TypeError) as error:
        raise invalid("The ID Token provided is not a valid JWT.") from error
    provider = IAM.open_id_providers.get(provider_arn(issuer))
    if provider is None or not issuer.startswith("https://"):
        raise invalid(f"No OpenIDConnect provider found in your account for {issuer}")
    try:
        published_key(issuer, key_id).verify(signature, signed.encode(), padding.PKCS1v15(), algorithm)
    except InvalidSignature as error:
        raise invalid("Token signature invalid") from error
    if end <= time.time():
        raise AwsError(400, "ExpiredTokenException", "Token expired")
    if start > time.time():
        raise invalid("Token is not yet valid")
    if len(audiences) != 1 or audiences[0] not in provider.client_id_list:
        raise invalid("Incorrect token audience")
    return provider, subject, audiences[0]


def trusting_role(form: Form) -> Any:
    provider, subject, audience = verify(form.get("WebIdentityToken", ""))
    role = next((role for role in IAM.roles.values() if role.arn == form.get("RoleArn")), None)
    trust = [role.assume_role_policy_document] if role else []
    context = {f"{provider.url}:sub": subject, f"{provider.url}:aud": audience}
    if decide(trust, f"sts:{ACTION}", "*", context, ("Federated", provider.arn)) != "allowed":
        raise AwsError(403, "AccessDenied", f"Not authorized to perform sts:{ACTION}")
    return role


def assume_role_with_web_identity(call: Any) -> Any:
    form = form_of(call)
    if not re.fullmatch(r"[\w+=,.@-]{2,64}", form.get("RoleSessionName", ""), re.ASCII):
        raise AwsError(400, "ValidationError", "The value for RoleSessionName is invalid")
    role, seconds = trusting_role(form), int(form.get("DurationSeconds", 3600))
    if not 900 <= seconds <= int(role.max_session_duration):
        raise AwsError(400, "ValidationError", "DurationSeconds is below 900 or above MaxSessionDuration")
    result = moto_assume(call)
    session = STS.assumed_roles[-1]
    session.role_id = role.id
    end = utcnow() + timedelta(seconds=min(seconds, SETTINGS.session_seconds))
    # The answer gives whole seconds.
    session.expiration = end.replace(microsecond=0)
    return result


moto_assume = TokenResponse.assume_role_with_web_identity


def install() -> None:
    TokenResponse.assume_role_with_web_identity = assume_role_with_web_identity
