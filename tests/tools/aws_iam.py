"""The limits and operations of IAM that moto lacks."""

import json
import re
from collections.abc import Iterable
from html import escape
from typing import Any
from urllib.parse import quote

from aws_access import boundary_of, decide_for
from aws_account import IAM, SETTINGS, AwsError, Form, find_role, form_of, members, tags_in, tags_of
from moto.core.responses import EmptyResult
from moto.iam.exceptions import NotFoundException
from moto.iam.policy_validation import IAMTrustPolicyDocumentValidator
from moto.iam.responses import IamResponse

NAME_LIMITS = {"UserName": 64, "RoleName": 64, "PolicyName": 128}
# What keeps a user from being deleted, besides the policies that moto looks for.
DELETE_CONFLICTS = {
    "access_keys": "delete access keys",
    "group_list": "remove users from group",
    "password": "delete login profile",
    "mfa_devices": "delete MFA device",
    "signing_certificates": "delete certificates",
    "ssh_public_keys": "remove referenced objects",
}


def size(documents: Iterable[str]) -> int:
    return len(re.sub(r"\s", "", "".join(documents)))


def check_limits(form: Form) -> None:
    action, user = form.get("Action"), IAM.users.get(form.get("UserName"))
    for name, limit in NAME_LIMITS.items():
        if name in form and not re.fullmatch(rf"[\w+=,.@-]{{1,{limit}}}", form[name], re.ASCII):
            message = f"The specified value for {name} is invalid: at most {limit} alphanumerics and +=,.@_-"
            raise AwsError(400, "ValidationError", message)
    tags = tags_in(form)
    if any(not 0 < len(name) <= 128 or len(value) > 256 for name, value in tags.items()):
        raise AwsError(400, "ValidationError", "A tag's key or value has a length that is not allowed")
    if tags and len(tags_of(user or find_role(form.get("RoleName", ""))) | tags) > 50:
        raise AwsError(409, "LimitExceeded", "The number of tags has reached the maximum limit.")
    if action == "CreateUser" and form["UserName"].lower() in map(str.lower, IAM.users):
        raise AwsError(409, "EntityAlreadyExists", f"User with name {form['UserName']} already exists.")
    if action == "PutUserPolicy" and user:
        documents = user.policies | {form["PolicyName"]: form["PolicyDocument"]}
        if size(documents.values()) > 2048:
            message = f"Maximum policy size of 2048 bytes exceeded for user {user.name}"
            raise AwsError(409, "LimitExceeded", message)
    for attribute, step in DELETE_CONFLICTS.items():
        if action == "DeleteUser" and user and getattr(user, attribute):
            raise AwsError(409, "DeleteConflict", f"Cannot delete entity, must {step} first.")
    if "RoleName" in form:
        check_role(form)
    if action == "CreateOpenIDConnectProvider" and not re.fullmatch(r"https://[^?#]+", form["Url"]):
        raise AwsError(400, "ValidationError", "Invalid Open ID Connect Provider URL")
    if "UserName" not in form and not re.fullmatch(r"[\w .:/=+@-]*", "".join([*tags, *tags.values()])):
        raise AwsError(400, "ValidationError", "A tag's key or value has a character that is not allowed")


def check_role(form: Form) -> None:
    action, role = form["Action"], find_role(form["RoleName"])
    if action == "CreateRole" and role:
        raise AwsError(409, "EntityAlreadyExists", f"Role with name {form['RoleName']} already exists.")
    if not re.fullmatch(r"[\t\n\r -~\xa1-\xff]{0,1000}", form.get("Description", "")):
        raise AwsError(400, "ValidationError", "The description is too long, or has a forbidden character")
    if action in ["CreateRole", "UpdateAssumeRolePolicy"]:
        trust = form.get("AssumeRolePolicyDocument") or form.get("PolicyDocument", "")
        if size([trust]) > 2048:
            raise AwsError(409, "LimitExceeded", "Cannot exceed quota for ACLSizePerRole: 2048")
    if action == "PutRolePolicy" and role:
        documents = role.policies | {form["PolicyName"]: form["PolicyDocument"]}
        if size(documents.values()) > 10240:
            message = f"Maximum policy size of 10240 bytes exceeded for role {role.name}"
            raise AwsError(409, "LimitExceeded", message)


def get_role(role_name: str) -> Any:
    if role := find_role(role_name):
        return role
    raise NotFoundException(f"The role with name {role_name} cannot be found.")


def create_role(call: Any) -> Any:
    form = form_of(call)
    IAMTrustPolicyDocumentValidator(form.get("AssumeRolePolicyDocument", "")).validate()
    if boundary := form.get("PermissionsBoundary"):
        IAM.get_policy(boundary)
    return moto_create_role(call)


def put_role_permissions_boundary(call: Any) -> Any:
    IAM.get_policy(form_of(call)["PermissionsBoundary"])
    return moto_put_role_permissions_boundary(call)


def trust_as_returned(document: str) -> str:
    """IAM does not keep the text of a trust policy. It gives a list of one string as that string."""

    def collapse(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: collapse(inner) for name, inner in value.items()}
        if isinstance(value, list):
            return value[0] if len(value) == 1 and isinstance(value[0], str) else list(map(collapse, value))
        return value

    return quote(json.dumps(collapse(json.loads(document)), separators=(",", ":")), safe="")


def change_audiences(call: Any) -> Any:
    form = form_of(call)
    provider = IAM.get_open_id_connect_provider(form["OpenIDConnectProviderArn"])
    provider.client_id_list = [name for name in provider.client_id_list if name != form["ClientID"]]
    if form["Action"].startswith("Add"):
        provider.client_id_list.append(form["ClientID"])
    return EmptyResult()


def create_user(call: Any) -> Any:
    form = form_of(call)
    boundary = form.get("PermissionsBoundary")
    if boundary:
        IAM.get_policy(boundary)
    result = moto_create_user(call)
    if boundary:
        value = {"PermissionsBoundaryType": "Policy", "PermissionsBoundaryArn": boundary}
        IAM.users[form["UserName"]].permissions_boundary = value
    return result


def put_user_permissions_boundary(call: Any) -> str:
    form = form_of(call)
    IAM.get_policy(form["PermissionsBoundary"])
    value = {"PermissionsBoundaryType": "Policy", "PermissionsBoundaryArn": form["PermissionsBoundary"]}
    IAM.get_user(form["UserName"]).permissions_boundary = value
    return "<PutUserPermissionsBoundaryResponse></PutUserPermissionsBoundaryResponse>"


def simulate_principal_policy(call: Any) -> str:
    form = form_of(call)
    source = re.fullmatch(r"arn:[^:]+:iam::\d+:(user|role)/(?:.*/)?(.+)", form["PolicySourceArn"])
    if source is None:
        raise AwsError(400, "InvalidInput", f"Invalid Entity Arn: {form['PolicySourceArn']}")
    principal = IAM.get_user(source[2]) if source[1] == "user" else IAM.get_role(source[2])
    policies = [*principal.policies.values(), *principal.managed_policies.values()]
    names = members(form, "ContextEntries", ".ContextKeyName")
    context = dict(zip(names, members(form, "ContextEntries", ".ContextKeyValues.member.1"), strict=True))
    resources = members(form, "ResourceArns") or ["*"]
    cases = [(action, resource) for action in members(form, "ActionNames") for resource in resources]
    start = int(form.get("Marker", 0))
    end = start + min(int(form.get("MaxItems", 100)), SETTINGS.simulation_page)
    results = ""
    for action, resource in cases[start:end]:
        denied = action in SETTINGS.simulator_denies
        decision = "implicitDeny" if denied else decide_for(principal, policies, action, resource, context)
        results += (
            f"<member><EvalActionName>{escape(action)}</EvalActionName><EvalDecision>{decision}</EvalDecision>"
            f"<EvalResourceName>{escape(resource)}</EvalResourceName></member>"
        )
    more = end < len(cases)
    paging = f"<IsTruncated>{json.dumps(more)}</IsTruncated>" + (f"<Marker>{end}</Marker>" if more else "")
    return (
        "<SimulatePrincipalPolicyResponse><SimulatePrincipalPolicyResult>"
        f"{paging}<EvaluationResults>{results}</EvaluationResults>"
        "</SimulatePrincipalPolicyResult></SimulatePrincipalPolicyResponse>"
    )


def describe_user(user: Any) -> dict[str, Any]:
    return {
        "name": user.name,
        "arn": user.arn,
        "keys": [key.access_key_id for key in user.access_keys],
        "tags": tags_of(user),
        "policies": user.policies,
        "boundary": boundary_of(user),
    }


def describe_role(role: Any) -> dict[str, Any]:
    return {
        "name": role.name,
        "arn": role.arn,
        "path": role.path,
        "description": role.description or "",
        "trust": json.loads(role.assume_role_policy_document),
        "tags": tags_of(role),
        "policies": role.policies,
        "attached": sorted(role.managed_policies),
        "boundary": boundary_of(role),
    }


def describe_provider(provider: Any) -> dict[str, Any]:
    return {
        "arn": provider.arn,
        "url": f"https://{provider.url}",
        "audiences": provider.client_id_list,
        "tags": tags_of(provider),
    }


moto_create_user = IamResponse.create_user
moto_create_role = IamResponse.create_role
moto_put_role_permissions_boundary = IamResponse.put_role_permissions_boundary


def install() -> None:
    IAM.get_role = get_role
    IamResponse.create_user = create_user
    IamResponse.create_role = create_role
    IamResponse.put_user_permissions_boundary = put_user_permissions_boundary
    IamResponse.put_role_permissions_boundary = put_role_permissions_boundary
    IamResponse.simulate_principal_policy = simulate_principal_policy
    IamResponse.add_client_id_to_open_id_connect_provider = change_audiences
    IamResponse.remove_client_id_from_open_id_connect_provider = change_audiences
    for role in ["CreateRoleResponse.Role", "GetRoleResponse.Role", "ListRolesResponse.Roles.Role"]:
        IamResponse.RESPONSE_KEY_PATH_TO_TRANSFORMER[f"{role}.AssumeRolePolicyDocument"] = trust_as_returned
