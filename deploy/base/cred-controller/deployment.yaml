apiVersion: apps/v1
kind: Deployment
metadata:
  name: cred-controller
  namespace: openshift-cloud-credential-operator
  labels:
    app.kubernetes.io/instance: cred-controller
spec:
  # No replicas field, so that applying again does not undo `kubectl scale`.
  revisionHistoryLimit: 3
  selector:
    matchLabels:
      app.kubernetes.io/name: cred-controller
      app.kubernetes.io/instance: cred-controller
  strategy:
    # The new pod waits as a warm standby and takes the Lease when the old one releases it.
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: cred-controller
    spec:
      serviceAccountName: cred-controller
      # A Service named keyturn-* would otherwise set KEYTURN_* variables.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      tolerations:
        # Nodes keep this taint until the cloud controller manager runs, and that needs our Secret.
        - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists, effect: NoSchedule}
      containers:
        - name: cred-controller
          image: keyturn
          command: [/usr/local/bin/cred-controller]
          envFrom:
            - configMapRef: {name: keyturn-settings}
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: POD_UID
              valueFrom: {fieldRef: {fieldPath: metadata.uid}}
            - name: KEYTURN_METRICS_ADDR
              value: $(LISTEN_HOST):8080
          ports:
            - {name: http, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          resources:
            requests: {cpu: 10m, memory: 24Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: cloud-token, mountPath: /var/run/secrets/keyturn/serviceaccount, readOnly: true}
      volumes:
        # Outlives the container. A file lock here lets a restarted one resume its Lease at once.
        - name: tmp
          emptyDir: {sizeLimit: 1Mi}
        # For a root that is a role on AWS. The API server does not accept a token of this audience.
        - name: cloud-token
          projected:
            sources:
              - serviceAccountToken: {audience: openshift, expirationSeconds: 3600, path: token}
