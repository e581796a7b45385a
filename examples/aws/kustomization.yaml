# A request and a workload that uses its Secret. The files root-* are templates, and are not applied.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - request.yaml
  - consumer.yaml
