{{- /* The objects of one overlay, in the release's namespace and with the values laid over them. */ -}}
{{- $overlay := .Values.mode -}}
{{- if eq $overlay "controller" -}}
  {{- $overlay = .Values.api | required "api: set it to openshift, gardener or cluster-api" -}}
{{- end -}}
{{- $all := dict "objects" list -}}
{{- if $overlay -}}
  {{- include "drover.load" (dict "files" .Files "folder" (print "config/overlays/" $overlay) "into" $all) -}}
{{- end -}}
{{- if eq .Values.mode "controller" -}}
  {{- include "drover.controller" (dict "root" . "into" $all) -}}
{{- end -}}

{{- /* Bootstrap tokens are in kube-system, wherever the release is. */ -}}
{{- $namespace := eq $overlay "gardener-target" | ternary "kube-system" .Release.Namespace -}}
{{- $leases := $namespace -}}
{{- range $object := $all.objects -}}
  {{- with dig "data" "drover.toml" "" . -}}
    {{- $settings := fromToml . -}}
    {{- include "drover.configure" (dict "root" $ "settings" $settings) -}}
    {{- $leases = dig "leader_election" "namespace" $namespace $settings -}}
    {{- $text := include "drover.toml" (list "" $settings) -}}
    {{- if eq $object.kind "Secret" -}}
      {{- $text = b64enc $text -}}
      {{- $_ := set $object "type" "Opaque" -}}
      {{- /* Without it, a drover that is still in place would restart with no hold. */ -}}
      {{- $_ := set $object.metadata "annotations" (dict "helm.sh/resource-policy" "keep") -}}
    {{- end -}}
    {{- $_ := set $object.data "drover.toml" $text -}}
  {{- end -}}
{{- end -}}

{{- range $all.objects -}}
  {{- $labels := dict "app.kubernetes.io/name" "drover" "app.kubernetes.io/instance" $.Release.Name "app.kubernetes.io/managed-by" $.Release.Service -}}
  {{- include "drover.merge" (list .metadata (dict "labels" $labels "name" (replace "NAMESPACE" $namespace .metadata.name))) -}}
  {{- if eq .metadata.name "drover-leader-election" -}}
    {{- $_ := set .metadata "namespace" $leases -}}
  {{- else if not (or .metadata.namespace (hasPrefix "Cluster" .kind)) -}}
    {{- $_ := set .metadata "namespace" $namespace -}}
  {{- end -}}
  {{- range .subjects -}}
    {{- $_ := set . "namespace" $namespace -}}
  {{- end -}}
  {{- /* Helm cuts these words out of whatever it renders, and JSON escapes them. */ -}}
  {{- $yaml := toYaml . -}}
  {{- printf "\n---\n%s\n" (contains "<no value>" $yaml | ternary (toJson .) $yaml) -}}
{{- end -}}
