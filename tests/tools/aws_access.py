"""Whether a signed call is allowed: by its key or session, and by its caller's policies and boundary."""

from collections.abc import Iterable
from typing import Any

import aws_s3
from aws_account import IAM, STS, AwsError, Form, S3Error, find_role, iam_arn, provider_arn, tags_in, tags_of
from aws_policy import Context, Decision, decide
from moto.core.utils import utcnow

# Tags in a creating call need a permission of their own.
TAGGING = {
    "iam:CreateUser": "iam:TagUser",
    "iam:CreateRole": "iam:TagRole",
    "iam:CreateOpenIDConnectProvider": "iam:TagOpenIDConnectProvider",
}
# The calls on a role that have no condition key iam:PermissionsBoundary.
WITHOUT_BOUNDARY = ("iam:TagRole", "iam:UntagRole", "iam:GetRolePolicy", "iam:List")


def document_of(policy: Any) -> str:
    if isinstance(policy, dict):
        return str(policy["policy_document"])
    if isinstance(policy, str):
        return policy
    return str(next(version.document for version in policy.versions if version.is_default))


def boundary_of(principal: Any) -> str | None:
    boundary = getattr(principal, "permissions_boundary", None)
    return boundary and str(boundary["PermissionsBoundaryArn"])


def decide_for(
    principal: Any, policies: Iterable[Any], action: str, resource: str, context: Context
) -> Decision:
    decision = decide(map(document_of, policies), action, resource, context)
    if decision == "allowed" and (boundary := boundary_of(principal)):
        return decide([document_of(IAM.get_policy(boundary))], action, resource, context)
    return decision


def caller_of(request: Any) -> Any:
    """The user or role behind a key that is active, or a session that has not ended."""
    key = request._access_key
    session = STS.get_assumed_role_from_access_key(key._access_key_id)
    if session is None:
        user = IAM.users[key._owner_user_name]
        if user.get_access_key_by_id(key._access_key_id).status != "Active":
            request._raise_invalid_access_key("InvalidId")
        return user
    if session.expiration <= utcnow():
        if request._service == "s3":
            raise S3Error(400, "ExpiredToken", "The provided token has expired.")
        raise AwsError(403, "ExpiredToken", "The security token included in the request is expired")
    # By id, since a new role of the same name does not revive a session.
    role = IAM.roles.get(getattr(session, "role_id", None))
    if role is None:
        request._raise_invalid_access_key("InvalidId")
    return role


def target_of(action: str, form: Form, caller: Any) -> tuple[str, Any] | None:
    """The ARN that an IAM call acts on, and what is there now."""
    if name := form.get("UserName"):
        return iam_arn(f"user/{name}"), IAM.users.get(name)
    if action == "iam:GetUser":
        if caller.id in IAM.roles:
            message = "Must specify userName when calling with non-User credentials"
            raise AwsError(400, "ValidationError", message)
        return iam_arn(f"user/{caller.name}"), caller
    if action == "iam:RemoveRoleFromInstanceProfile":
        return iam_arn(f"instance-profile/{form['InstanceProfileName']}"), None
    if name := form.get("RoleName"):
        role = find_role(name)
        return role.arn if role else iam_arn(f"role{form.get('Path', '/')}{name}"), role
    if action == "iam:CreateOpenIDConnectProvider":
        return provider_arn(form["Url"]), None
    if arn := form.get("OpenIDConnectProviderArn"):
        return arn, IAM.open_id_providers.get(arn)
    if arn := form.get("PolicySourceArn"):
        return arn, None
    return None


def authorize(request: Any, form: Form, resource: str) -> None:
    caller, action = caller_of(request), request._action
    if action == "sts:GetCallerIdentity":
        return
    tags = tags_in(form)
    context: dict[str, str | list[str]] = {"aws:RequestedRegion": request._region, "aws:TagKeys": list(tags)}
    context |= {f"aws:RequestTag/{name}": value for name, value in tags.items()}
    if request._service == "iam" and (target := target_of(action, form, caller)):
        resource, entity = target
        for prefix in ["aws", "iam"]:
            context |= {f"{prefix}:ResourceTag/{name}": value for name, value in tags_of(entity).items()}
        boundary = form.get("PermissionsBoundary") or boundary_of(entity)
        if boundary and not ("RoleName" in form and action.startswith(WITHOUT_BOUNDARY)):
            context["iam:PermissionsBoundary"] = boundary
    policies = request._access_key.collect_policies()

    def allowed(action: str, resource: str) -> bool:
        return decide_for(caller, policies, action, resource, context) == "allowed"

    if request._service == "s3":
        aws_s3.authorize(action, resource, allowed)
        return
    for needed in [action, *([TAGGING[action]] if tags and action in TAGGING else [])]:
        if not allowed(needed, resource):
            who = request._access_key.arn
            message = f"User: {who} is not authorized to perform: {needed} on resource: {resource}"
            raise AwsError(403, "AccessDenied", message)
