"""The cases about the installation as a whole. They look back on those that ran on it."""

from cluster import Cluster, audit_events, condition
from keyturn import HOME
from waiting import ensure, eventually


def the_cluster_operator_is_healthy(cluster: Cluster) -> None:
    wanted = {"Available": "True", "Degraded": "False", "Progressing": "False", "Upgradeable": "True"}

    def check() -> None:
        operator = cluster.get("ClusterOperator", "", "cloud-credential")
        found = {kind: condition(operator, kind).get("status") for kind in wanted}
        ensure(found == wanted, operator.get("status"))

    eventually("the ClusterOperator is healthy", check)


def the_roles_allowed_every_call(cluster: Cluster, home: str = HOME) -> None:
    """A new role takes a moment to reach the authorizer, so a refusal counts if the call was never allowed."""
    allowed: set[tuple[str, ...]] = set()
    forbidden: set[tuple[str, ...]] = set()
    for event in audit_events():
        account = event["user"]["username"].removeprefix(f"system:serviceaccount:{home}:")
        if account != event["user"]["username"]:
            target = event.get("objectRef", {})
            place = [target.get(part, "") for part in ["resource", "subresource", "namespace", "name"]]
            refused = event["annotations"]["authorization.k8s.io/decision"] == "forbid"
            (forbidden if refused else allowed).add((account, event["verb"], *place))
    assert {call[0] for call in allowed} == {"cred-controller", "status-controller", "ccm-restarter"}
    assert not forbidden - allowed, sorted(forbidden - allowed)
