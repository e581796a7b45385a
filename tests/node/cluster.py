"""A real control plane, and a client for it."""

import json
import secrets
from pathlib import Path
from typing import Any

import trustme
import urllib3
from places import API_SERVER, KUBE, LOGS, SERVICES, STATE
from programs import run, serve
from waiting import NotYet, ensure, eventually

Object = dict[str, Any]
KUBECONFIG = STATE / "kubeconfig"
ETCD = "http://127.0.0.1:2379"
AUDIT_LOG = LOGS / "audit.log"
AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [{"level": "Metadata", "userGroups": ["system:serviceaccounts"]}],
}
GROUPS = {
    "v1": ["ConfigMap", "Namespace", "Node", "Pod", "Secret", "Service", "ServiceAccount"],
    "apiextensions.k8s.io/v1": ["CustomResourceDefinition"],
    "apps/v1": ["DaemonSet", "Deployment", "StatefulSet"],
    "batch/v1": ["CronJob", "Job"],
    "config.openshift.io/v1": ["Authentication", "ClusterOperator", "ClusterVersion", "Infrastructure"],
    "operator.openshift.io/v1": ["CloudCredential"],
    "coordination.k8s.io/v1": ["Lease"],
    "cloudcredential.openshift.io/v1": ["CredentialsRequest"],
}
VERSIONS = {kind: version for version, kinds in GROUPS.items() for kind in kinds}


def path_of(kind: str, namespace: str, name: str = "") -> str:
    group = "/api/v1" if VERSIONS[kind] == "v1" else f"/apis/{VERSIONS[kind]}"
    scope = f"/namespaces/{namespace}" if namespace else ""
    return f"{group}{scope}/{kind.lower()}s/{name}".rstrip("/")


def condition(found: Object, kind: str) -> Object:
    conditions = found.get("status", {}).get("conditions", [])
    return next((one for one in conditions if one["type"] == kind), {})


def write(name: str, content: str | Object) -> Path:
    (STATE / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return STATE / name


def signing_key(name: str) -> Path:
    return write(f"{name}.key", trustme.CA(key_type=trustme.KeyType.RSA).private_key_pem.bytes().decode())


def audit_events() -> list[Object]:
    """The calls of ServiceAccounts."""
    # What follows the last line break is still being written.
    return [json.loads(line) for line in AUDIT_LOG.read_text().split("\n")[:-1]]


class Cluster:
    """Many cases poll at once, and kubectl would cost too much CPU for that."""

    def __init__(self) -> None:
        authority, token = trustme.CA(), secrets.token_hex()
        ca = write("ca.pem", authority.cert_pem.bytes().decode())
        certificate = authority.issue_cert(API_SERVER, "kubernetes.default.svc")
        self.certificate = write("api.pem", certificate.private_key_and_cert_chain_pem.bytes().decode())
        self.signer = signing_key("first")
        # The first is named in new tokens.
        self.issuers = ["https://kubernetes.default.svc"]
        server = {"server": f"https://{API_SERVER}", "certificate-authority": str(ca)}
        kubeconfig = {
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "admin", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
            "current-context": "test",
        }
        write(KUBECONFIG.name, {"apiVersion": "v1", "kind": "Config", **kubeconfig})
        self.token = token
        self.pool = urllib3.HTTPSConnectionPool(API_SERVER, 443, ca_certs=str(ca), maxsize=32, timeout=60)

        serve(
            "etcd",
            ("127.0.0.1", 2379),
            KUBE / "etcd",
            f"--data-dir={STATE}/etcd",
            f"--listen-client-urls={ETCD}",
            f"--advertise-client-urls={ETCD}",
            "--listen-peer-urls=http://127.0.0.1:2380",
        )
        self.start_api_server([self.signer])
        shared = [f"--kubeconfig={KUBECONFIG}", "--leader-elect=false", "--bind-address=127.0.0.1"]
        serve("kube-scheduler", ("127.0.0.1", 10259), KUBE / "kube-scheduler", *shared)
        serve(
            "kube-controller-manager",
            ("127.0.0.1", 10257),
            KUBE / "kube-controller-manager",
            *shared,
            f"--root-ca-file={ca}",
            # A busy machine must not look like a lost node.
            "--node-monitor-grace-period=10m",
        )

    def start_api_server(self, keys: list[Path]) -> None:
        """Replaces the one that runs. It signs tokens with the first key, and accepts and serves all."""
        self.signer, admin = keys[0], f"{self.token},admin,admin,system:masters"
        serve(
            "kube-apiserver",
            (API_SERVER, 443),
            KUBE / "kube-apiserver",
            f"--etcd-servers={ETCD}",
            f"--bind-address={API_SERVER}",
            f"--advertise-address={API_SERVER}",
            "--secure-port=443",
            f"--tls-cert-file={self.certificate}",
            f"--tls-private-key-file={self.certificate}",
            f"--service-cluster-ip-range={SERVICES}",
            f"--token-auth-file={write('tokens', admin)}",
            "--authorization-mode=RBAC",
            f"--audit-policy-file={write('audit.json', AUDIT_POLICY)}",
            f"--audit-log-path={AUDIT_LOG}",
            *(f"--service-account-issuer={issuer}" for issuer in self.issuers),
            *(f"--service-account-key-file={key}" for key in keys),
            f"--service-account-signing-key-file={self.signer}",
        )
        eventually("the API server is ready", lambda: ensure(self.call("GET", "/readyz").status == 200, "no"))

    def change_issuer(self, url: str) -> None:
        """Tokens of the former issuers stay valid."""
        self.issuers.insert(0, url)
        self.start_api_server([self.signer])

    def key_ids(self) -> set[str]:
        return {key["kid"] for key in self.send("GET", "/openid/v1/jwks")["keys"]}

    def token_for(self, namespace: str, account: str, audience: str) -> str:
        path = path_of("ServiceAccount", namespace, f"{account}/token")
        return str(self.send("POST", path, {"spec": {"audiences": [audience]}})["status"]["token"])

    def call(self, method: str, path: str, body: Object | None = None) -> Any:
        form = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": form}
        return self.pool.request(method, path, body=body and json.dumps(body), headers=headers)

    def send(self, method: str, path: str, body: Object | None = None) -> Object:
        answer = self.call(method, path, body)
        if answer.status == 404:
            raise NotYet(f"there is no {path}")
        assert answer.status < 300, f"{method} {path}: {answer.data.decode()}"
        return dict(answer.json())

    def get(self, kind: str, namespace: str, name: str) -> Object:
        return self.send("GET", path_of(kind, namespace, name))

    def all(self, kind: str, namespace: str) -> list[Object]:
        return list(self.send("GET", path_of(kind, namespace))["items"])

    def create(self, kind: str, namespace: str, name: str, fields: Object | None = None) -> None:
        fields = fields or {}
        metadata = {"name": name, **fields.get("metadata", {})}
        whole = {"apiVersion": VERSIONS[kind], "kind": kind, **fields, "metadata": metadata}
        self.send("POST", path_of(kind, namespace), whole)

    def patch(self, kind: str, namespace: str, name: str, change: Object) -> None:
        self.send("PATCH", path_of(kind, namespace, name), change)

    def delete(self, kind: str, namespace: str, name: str) -> None:
        self.send("DELETE", path_of(kind, namespace, name))

    def kubectl(self, *arguments: str | Path) -> str:
        return run(KUBE / "kubectl", f"--kubeconfig={KUBECONFIG}", *arguments)
