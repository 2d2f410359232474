{{/*
The chart has no manifests of its own. It reads those of config/, which is linked into it, and
these helpers do the little of kustomize's work that the overlays use. They change their
arguments in place, as a template can return only text.
*/}}

{{/* Appends the objects of the kustomization in .folder to .into.objects. */}}
{{- define "drover.load" -}}
  {{- $kustomization := .files.Get (print .folder "/kustomization.yaml") | required (print .folder " is missing from the chart; use a checkout with its symbolic links, or a packaged chart") | fromYaml -}}
  {{- range $kustomization.resources -}}
    {{- $path := print $.folder "/" . | clean -}}
    {{- if hasSuffix ".yaml" $path -}}
      {{- /* fromYaml reads only the first document, and a checkout may have Windows' line ends. */ -}}
      {{- range regexSplit "\n---\\s*\n" ($.files.Get $path) -1 -}}
        {{- $_ := fromYaml . | append $.into.objects | set $.into "objects" -}}
      {{- end -}}
    {{- else -}}
      {{- include "drover.load" (dict "files" $.files "folder" $path "into" $.into) -}}
    {{- end -}}
  {{- end -}}

  {{- range $kind, $generators := dict "ConfigMap" $kustomization.configMapGenerator "Secret" $kustomization.secretGenerator -}}
    {{- range $generators -}}
      {{- $data := dict -}}
      {{- range .files -}}
        {{- $_ := print $.folder "/" . | $.files.Get | set $data . -}}
      {{- end -}}
      {{- $metadata := dict "name" .name "labels" (.options.labels | default dict) -}}
      {{- $_ := dict "apiVersion" "v1" "kind" $kind "metadata" $metadata "data" $data | append $.into.objects | set $.into "objects" -}}
    {{- end -}}
  {{- end -}}

  {{- range $kustomization.patches -}}
    {{- include "drover.patch" (list $.into (print $.folder "/" .path | $.files.Get | fromYaml)) -}}
  {{- end -}}
{{- end -}}

{{/* Applies a patch to the object of its kind and name. */}}
{{- define "drover.patch" -}}
  {{- $into := first . -}}
  {{- $patch := last . -}}
  {{- range $into.objects -}}
    {{- if and (eq .kind $patch.kind) (eq .metadata.name $patch.metadata.name) -}}
      {{- if get $patch "$patch" | eq "delete" -}}
        {{- $_ := without $into.objects . | set $into "objects" -}}
      {{- else -}}
        {{- include "drover.merge" (list . $patch) -}}
      {{- end -}}
    {{- end -}}
  {{- end -}}
{{- end -}}

{{/* Lays the second map over the first. Null removes a field, and named entries merge by name. */}}
{{- define "drover.merge" -}}
  {{- $base := first . -}}
  {{- range $key, $new := last . -}}
    {{- $old := get $base $key -}}
    {{- if kindIs "invalid" $new -}}
      {{- $_ := unset $base $key -}}
    {{- else if and (kindIs "map" $old) (kindIs "map" $new) -}}
      {{- include "drover.merge" (list $old $new) -}}
    {{- else if and (kindIs "slice" $old) (kindIs "slice" $new) $old (kindIs "map" (first $old)) (hasKey (first $old) "name") -}}
      {{- $entries := $old -}}
      {{- range $entry := $new -}}
        {{- $isNew := true -}}
        {{- range $old -}}
          {{- if eq .name $entry.name -}}
            {{- include "drover.merge" (list . $entry) -}}
            {{- $isNew = false -}}
          {{- end -}}
        {{- end -}}
        {{- if $isNew -}}
          {{- $entries = append $entries $entry -}}
        {{- end -}}
      {{- end -}}
      {{- $_ := set $base $key $entries -}}
    {{- else -}}
      {{- $_ := set $base $key $new -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
