{{/* Applies the values of the mode "controller" to .into.objects. */}}
{{- define "drover.controller" -}}
  {{- $values := .root.Values -}}
  {{- $files := .root.Files -}}
  {{- range $folder, $isOn := $values.monitoring -}}
    {{- if $isOn -}}
      {{- include "drover.load" (dict "files" $files "folder" (print "config/" $folder) "into" $.into) -}}
    {{- end -}}
  {{- end -}}

  {{- if and (eq $values.api "openshift") $values.openshift.webhooks -}}
    {{- include "drover.patch" (list .into ($files.Get "config/overlays/openshift/webhooks_patch.yaml" | fromYaml)) -}}
  {{- end -}}

  {{- range $object := .into.objects -}}
    {{- if eq .kind "Deployment" -}}
      {{- include "drover.deployment" (list $.root .) -}}
    {{- else if and (eq .kind "RoleBinding") (eq .metadata.name "drover-secrets") -}}
      {{- $_ := without $.into.objects . | set $.into "objects" -}}
      {{- range $values.clusterApi.secretNamespaces -}}
        {{- $binding := deepCopy $object -}}
        {{- $_ := set $binding.metadata "namespace" . -}}
        {{- $_ := append $.into.objects $binding | set $.into "objects" -}}
      {{- end -}}
    {{- end -}}
  {{- end -}}
{{- end -}}

{{- define "drover.deployment" -}}
  {{- $root := first . -}}
  {{- $values := $root.Values -}}
  {{- $spec := (last .).spec -}}
  {{- $pod := $spec.template -}}
  {{- $container := first $pod.spec.containers -}}

  {{- $image := $values.image.repository | required "image.repository: set it to where you pushed drover's image, such as registry.example.com/drover" -}}
  {{- if regexMatch ":[^/]*$" $image -}}
    {{- fail "image.repository: leave the tag out, and put it in image.tag" -}}
  {{- else if $values.image.digest -}}
    {{- $image = print $image "@" $values.image.digest -}}
  {{- else -}}
    {{- $image = print $image ":" ($values.image.tag | default $root.Chart.AppVersion) -}}
  {{- end -}}
  {{- $_ := set $container "image" $image -}}
  {{- $_ := set $spec "replicas" $values.replicas -}}

  {{- range $pod.spec.volumes -}}
    {{- range dig "projected" "sources" list . -}}
      {{- if dig "secret" "name" "" . | eq "generic-token-kubeconfig" -}}
        {{- $_ := $values.gardener.kubeconfigSecret | required "gardener.kubeconfigSecret: set it to the name that `kubectl get secrets -l name=generic-token-kubeconfig` shows in the shoot's namespace" | set .secret "name" -}}
      {{- end -}}
    {{- end -}}
  {{- end -}}

  {{- range $label, $_ := $spec.selector.matchLabels -}}
    {{- if hasKey ($values.podLabels | default dict) $label -}}
      {{- fail (printf "podLabels: remove %s, by which the Deployment finds its pods" $label) -}}
    {{- end -}}
  {{- end -}}
  {{- range $field, $given := dict "labels" $values.podLabels "annotations" $values.podAnnotations -}}
    {{- if $given -}}
      {{- include "drover.merge" (list $pod.metadata (dict $field $given)) -}}
    {{- end -}}
  {{- end -}}
  {{- include "drover.merge" (list $container $values.container) -}}
  {{- include "drover.merge" (list $pod.spec $values.pod) -}}
{{- end -}}
