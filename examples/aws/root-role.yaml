# A root with no key. It holds nothing secret. Keyturn assumes the role with the token that its Deployment mounts.
# An access key in the same Secret would count first, so use `kubectl replace`, which removes the other keys.
# docs/guides/no-keys.md has the steps that come before this.
apiVersion: v1
kind: Secret
metadata:
  name: aws-creds
  namespace: kube-system
stringData:
  role_arn: arn:aws:iam::ACCOUNT_ID:role/keyturn-root
  web_identity_token_file: /var/run/secrets/keyturn/serviceaccount/token
