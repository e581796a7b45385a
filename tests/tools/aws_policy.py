"""Evaluates IAM policies by the rules of the IAM User Guide.

moto's own evaluator turns an unmet condition into a denial and cannot serve the policy simulator.
"""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

Decision = Literal["allowed", "explicitDeny", "implicitDeny"]
Context = Mapping[str, str | list[str]]
# Its type, such as `Federated`, and its ARN. `("AWS", "*")` is a stranger.
Principal = tuple[str, str]


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def like(pattern: str, text: str) -> bool:
    expression = re.escape(pattern).replace(r"\*", ".*").replace(r"\?", ".")
    return re.fullmatch(expression, text, re.DOTALL) is not None


def like_ignoring_case(pattern: str, text: str) -> bool:
    return like(pattern.lower(), text.lower())


OPERATORS: dict[str, Callable[[str, str], bool]] = {
    "StringEquals": str.__eq__,
    "StringLike": like,
    "ArnEquals": like,
    "ArnLike": like,
    "Bool": like_ignoring_case,
}


def holds(operator: str, key: str, wanted: Any, context: Context) -> bool:
    actual = next((value for name, value in context.items() if name.lower() == key.lower()), None)
    values = [value if isinstance(value, str) else json.dumps(value) for value in listed(wanted)]
    quantifier, _, operator = operator.rpartition(":")
    absent = actual is None or actual == []
    if operator == "Null":
        return json.dumps(absent) in values
    negated = "Not" in operator
    if absent and not quantifier:
        return negated or operator.endswith("IfExists")
    compare = OPERATORS[operator.removesuffix("IfExists").replace("Not", "")]
    found = [] if absent else listed(actual)
    matches = [any(compare(value, one) for value in values) != negated for one in found]
    return all(matches) if quantifier == "ForAllValues" else any(matches)


def covers(statement: Any, element: str, text: str, compare: Callable[[str, str], bool]) -> bool:
    if (excluded := statement.get(f"Not{element}")) is not None:
        return not any(compare(pattern, text) for pattern in listed(excluded))
    return any(compare(pattern, text) for pattern in listed(statement.get(element, "*")))


def names(statement: Any, principal: Principal) -> bool:
    named = {"AWS": "*"} if statement["Principal"] == "*" else statement["Principal"]
    return principal[1] in listed(named.get(principal[0], []))


def is_public(document: str) -> bool:
    """Whether a bucket's policy allows anything to everyone."""
    statements = listed(json.loads(document)["Statement"])
    return any(names(it, ("AWS", "*")) and it["Effect"] == "Allow" for it in statements)


def applies(
    statement: Any, action: str, resource: str, context: Context, principal: Principal | None
) -> bool:
    if principal is not None and not names(statement, principal):
        return False
    return (
        covers(statement, "Action", action, like_ignoring_case)
        and covers(statement, "Resource", resource, like)
        and all(
            holds(operator, key, wanted, context)
            for operator, tests in statement.get("Condition", {}).items()
            for key, wanted in tests.items()
        )
    )


def decide(
    documents: Iterable[str], action: str, resource: str, context: Context, principal: Principal | None = None
) -> Decision:
    """`principal` is the caller, when the document is a trust policy or a bucket's."""
    effects = {
        statement["Effect"]
        for document in documents
        for statement in listed(json.loads(document)["Statement"])
        if applies(statement, action, resource, context, principal)
    }
    if "Deny" in effects:
        return "explicitDeny"
    return "allowed" if effects else "implicitDeny"
