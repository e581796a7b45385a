apiVersion: v1
kind: ServiceAccount
metadata:
  name: cred-controller
  namespace: openshift-cloud-credential-operator
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: keyturn-cred-controller
rules:
  # Never create: the right to create a request is the right to any cloud permission.
  - apiGroups: [cloudcredential.openshift.io]
    resources: [credentialsrequests]
    verbs: [get, list, watch, patch, delete]
  - apiGroups: [cloudcredential.openshift.io]
    resources: [credentialsrequests/status]
    verbs: [patch]
  - apiGroups: [keyturn.dev]
    resources: [credentialspolicies]
    verbs: [list, watch]
  # A request may name a Secret in any namespace.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch]
  # To see who still holds an old key.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [deployments, daemonsets, statefulsets]
    verbs: [list, watch]
  # To see whether their pods could use a role, before a key is replaced by one.
  - apiGroups: [batch]
    resources: [cronjobs, jobs]
    verbs: [list, watch]
  # To be sure that a pod belongs to the Deployment that says that it reloads.
  - apiGroups: [apps]
    resources: [replicasets]
    verbs: [get]
  # These name the Secret that the upstream vSphere CCM reads through the API.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [vsphere-cloud-config, cloud-config]
    verbs: [get]
  # The cloud's CA. Not a Role, since their namespaces exist on OpenShift only.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [kube-cloud-config, cloud-provider-config]
    verbs: [list, watch]
  - apiGroups: [config.openshift.io]
    resources: [infrastructures, authentications, proxies, clusterversions]
    verbs: [list, watch]
  - apiGroups: [operator.openshift.io]
    resources: [cloudcredentials]
    verbs: [get, list, watch]
  # To notice an optional kind being installed.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames:
      - apiservers.config.openshift.io
      - authentications.config.openshift.io
      - cloudcredentials.operator.openshift.io
      - clusterversions.config.openshift.io
      - credentialspolicies.keyturn.dev
      - credentialsrequests.cloudcredential.openshift.io
      - infrastructures.config.openshift.io
      - proxies.config.openshift.io
    verbs: [list, watch]
  # To tell whether the kind itself is being deleted.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [credentialsrequests.cloudcredential.openshift.io]
    verbs: [get]
  # For federation: to ask each API server for its signing keys.
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    resourceNames: [kubernetes]
    verbs: [get]
  - nonResourceURLs: [/.well-known/openid-configuration, /openid/v1/jwks]
    verbs: [get]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: keyturn-cred-controller
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: keyturn-cred-controller}
subjects:
  - {kind: ServiceAccount, name: cred-controller, namespace: openshift-cloud-credential-operator}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: keyturn-cred-controller
  namespace: openshift-cloud-credential-operator
rules:
  # Not by name, since each shard has a Lease of its own.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create, update]
  # A standby watches the leader's pod for proof that it has died.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [cco-trusted-ca, cloud-credential-operator-config]
    verbs: [list, watch]
  # For `cred-controller inspect`, when it is run in the pod.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [cloud-credential-operator-config]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: keyturn-cred-controller
  namespace: openshift-cloud-credential-operator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: keyturn-cred-controller}
subjects:
  - {kind: ServiceAccount, name: cred-controller, namespace: openshift-cloud-credential-operator}
