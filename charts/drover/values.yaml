# controller       drover in a Deployment of its own
# settings         only the Secret drover-settings, for a drover in a Go controller's place
# gardener-target  only drover's account and roles in a Gardener shoot
mode: controller

# The keys of drover.toml, laid over those of the overlay. `drover config default` shows them all.
config:
  # drover changes nothing yet. Go on to [creates, deletes, remediation], and then to [].
  hold: [all]

# The rest is for the mode "controller".

# Required: openshift, gardener or cluster-api.
api: ""

image:
  # Required.
  repository: ""
  # The chart's appVersion if empty.
  tag: ""
  # Outranks the tag.
  digest: ""

replicas: 2

# Laid over the pod of the overlay, as a patch is. Entries of a list are matched by name, a list
# of anything else is replaced, and null removes a field.
podLabels: {}
podAnnotations: {}
# Fields of the pod's spec, such as volumes, imagePullSecrets, nodeSelector or tolerations.
pod: {}
# Fields of drover's container, such as env, volumeMounts or resources.
container: {}

monitoring:
  # A ServiceMonitor and alert rules. Needs the Prometheus operator.
  prometheus: false
  # A ConfigMap with the dashboard.
  grafana: false

openshift:
  # Answer the Machine API's webhooks. Set it when the Go controllers stop.
  webhooks: false

gardener:
  # Required: kubectl get secrets -l name=generic-token-kubeconfig
  kubeconfigSecret: ""

clusterApi:
  # Where drover may read Secrets: each namespace that has clusters or their credentials.
  secretNamespaces: [default]
