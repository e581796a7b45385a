# Generated from the API types: cargo run --example crds > deploy/crds/crds.yaml
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: credentialsrequests.cloudcredential.openshift.io
spec:
  group: cloudcredential.openshift.io
  names:
    kind: CredentialsRequest
    plural: credentialsrequests
    singular: credentialsrequest
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.providerSpec.kind
      name: Provider
      type: string
    - jsonPath: .spec.secretRef.name
      name: Secret
      type: string
    - jsonPath: .spec.secretRef.namespace
      name: Secret namespace
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.status=="True")].reason
      name: State
      type: string
    - jsonPath: .status.mode
      name: Mode
      type: string
    - jsonPath: .status.keyCreated
      name: Key-Age
      type: date
    - jsonPath: .status.nextRotation
      name: Next-Rotation
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.provisioned
      name: Provisioned
      priority: 1
      type: boolean
    - jsonPath: .status.conditions[?(@.status=="True")].message
      name: Message
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: A request for a cloud credential.
        properties:
          spec:
            description: >-
              The cloud permissions that a workload needs, and the Secret that is to hold its
              credential.
            properties:
              cloudTokenPath:
                description: Where the workload mounts its ServiceAccount token.
                type: string
              providerSpec:
                description: What to grant. Its kind selects the cloud.
                nullable: true
                properties:
                  apiVersion:
                    description: Always cloudcredential.openshift.io/v1.
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  audience:
                    description: On GCP in token mode, the workload identity provider.
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  azureClientID:
                    description: On Azure in token mode, the client ID of the identity.
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  azureRegion:
                    description: On Azure in token mode, the region.
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  azureSubscriptionID:
                    description: On Azure in token mode, the ID of the subscription.
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  azureTenantID:
                    description: On Azure in token mode, the ID of the tenant.
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  dataPermissions:
                    description: On Azure, data actions for whoever creates the identity to grant.
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  kind:
                    description: The cloud, such as AWSProviderSpec or GCPProviderSpec.
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  permissions:
                    description: On GCP, a list of permissions. Unused on Azure and vSphere.
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  predefinedRoles:
                    description: On GCP, a list of roles such as roles/dns.admin.
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  roleBindings:
                    description: On Azure, roles for whoever creates the identity to grant.
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  serviceAccountEmail:
                    description: On GCP in token mode, the service account to act as.
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  skipServiceCheck:
                    description: On GCP, true skips the check that the APIs are enabled.
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  statementEntries:
                    description: On AWS, the list of statements of the IAM policy.
                    items:
                      nullable: true
                      properties:
                        action:
                          description: A list of IAM actions, or one action.
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        effect:
                          description: Allow or Deny.
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        policyCondition:
                          description: The Condition element of an IAM statement.
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        resource:
                          description: An ARN, or a list of ARNs.
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                      x-kubernetes-preserve-unknown-fields: true
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  stsIAMRoleARN:
                    description: On AWS in token mode, the role to assume.
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                type: object
                x-kubernetes-preserve-unknown-fields: true
              secretRef:
                description: The Secret to write.
                properties:
                  name:
                    type: string
                  namespace:
                    type: string
                type: object
                x-kubernetes-preserve-unknown-fields: true
              serviceAccountNames:
                description: >-
                  The ServiceAccounts, in the Secret's namespace, whose tokens the cloud is to
                  trust.
                items:
                  type: string
                type: array
            required:
            - secretRef
            type: object
          status:
            description: What has been done for the request.
            nullable: true
            properties:
              conditions:
                items:
                  description: One aspect of an object's state.
                  properties:
                    lastProbeTime:
                      description: When the condition was last rewritten.
                      nullable: true
                      type: string
                    lastTransitionTime:
                      description: When its status last changed.
                      nullable: true
                      type: string
                    message:
                      type: string
                    reason:
                      type: string
                    status:
                      description: True, False or Unknown.
                      type: string
                    type:
                      type: string
                  required:
                  - status
                  - type
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              keyCreated:
                description: When the minted key in the Secret was made.
                nullable: true
                type: string
              lastSyncCloudCredsSecretResourceVersion:
                description: The version of the root Secret at that time.
                nullable: true
                type: string
              lastSyncGeneration:
                description: The generation of the spec that was last served.
                format: int64
                type: integer
              lastSyncInfrastructureResourceVersion:
                description: The version of the Infrastructure at that time.
                nullable: true
                type: string
              lastSyncTimestamp:
                description: When the request was last found or made right.
                nullable: true
                type: string
              mode:
                description: One of mint, federate, passthrough, token and manual.
                nullable: true
                type: string
              nextRotation:
                description: When that key is next replaced for its age.
                nullable: true
                type: string
              observedGeneration:
                description: The generation of the spec that this status describes.
                format: int64
                nullable: true
                type: integer
              providerStatus:
                description: The names of what was minted in the cloud.
                nullable: true
                type: object
                x-kubernetes-preserve-unknown-fields: true
              provisioned:
                description: Whether the Secret holds what was asked for.
                type: boolean
            required:
            - lastSyncGeneration
            - provisioned
            type: object
        required:
        - spec
        title: RequestResource
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clusteroperators.config.openshift.io
spec:
  group: config.openshift.io
  names:
    kind: ClusterOperator
    plural: clusteroperators
    shortNames:
    - co
    singular: clusteroperator
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.versions[?(@.name=="operator")].version
      name: Version
      type: string
    - jsonPath: .status.conditions[?(@.type=="Available")].status
      name: Available
      type: string
    - jsonPath: .status.conditions[?(@.type=="Progressing")].status
      name: Progressing
      type: string
    - jsonPath: .status.conditions[?(@.type=="Degraded")].status
      name: Degraded
      type: string
    - jsonPath: .status.conditions[?(@.type=="Upgradeable")].status
      name: Upgradeable
      type: string
    - jsonPath: .status.conditions[?(@.type=="Available")].lastTransitionTime
      name: Since
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: The health and version of an operator.
        properties:
          spec:
            description: A ClusterOperator has no settings.
            type: object
          status:
            description: What the operator reports.
            nullable: true
            properties:
              conditions:
                default: []
                items:
                  description: One aspect of an object's state.
                  properties:
                    lastProbeTime:
                      description: When the condition was last rewritten.
                      nullable: true
                      type: string
                    lastTransitionTime:
                      description: When its status last changed.
                      nullable: true
                      type: string
                    message:
                      type: string
                    reason:
                      type: string
                    status:
                      description: True, False or Unknown.
                      type: string
                    type:
                      type: string
                  required:
                  - status
                  - type
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              extension:
                nullable: true
                type: object
                x-kubernetes-preserve-unknown-fields: true
              relatedObjects:
                default: []
                description: Objects worth collecting when the operator is debugged.
                items:
                  properties:
                    group:
                      type: string
                    name:
                      type: string
                    namespace:
                      type: string
                    resource:
                      type: string
                  required:
                  - group
                  - name
                  - resource
                  type: object
                type: array
              versions:
                default: []
                items:
                  properties:
                    name:
                      type: string
                    version:
                      type: string
                  required:
                  - name
                  - version
                  type: object
                type: array
            type: object
        required:
        - spec
        title: OperatorResource
        type: object
    served: true
    storage: true
    subresources:
      status: {}
