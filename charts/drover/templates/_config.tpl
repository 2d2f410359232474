{{/* Lays the values' config over .settings, the overlay's drover.toml. */}}
{{- define "drover.configure" -}}
  {{- $namespace := .root.Release.Namespace -}}
  {{- $config := deepCopy .root.Values.config -}}
  {{- $known := .root.Files.Get "config/drover.toml" | replace "\n#:" "\n" | fromToml -}}
  {{- include "drover.checkKeys" (list "config" $config $known) -}}
  {{- if $config.api -}}
    {{- fail "config.api: remove it, and set api, which chooses the roles too" -}}
  {{- end -}}
  {{- if and .settings.namespace (hasKey $config "namespace") (ne $config.namespace $namespace) -}}
    {{- fail (printf "config.namespace: drover's roles are in the release's namespace, %s; remove the key, and give helm --namespace" $namespace) -}}
  {{- end -}}
  {{- range $table := list .settings (.settings.leader_election | default dict) -}}
    {{- if $table.namespace -}}
      {{- $_ := set $table "namespace" $namespace -}}
    {{- end -}}
  {{- end -}}
  {{- include "drover.merge" (list .settings $config) -}}
{{- end -}}

{{/*
Refuses a misspelt key or table now, as a drover that runs would only log it and keep its settings.
The tables of a cloud take names that no sample lists, so those are left to drover.
*/}}
{{- define "drover.checkKeys" -}}
  {{- $path := first . -}}
  {{- $known := last . -}}
  {{- range $key, $value := index . 1 -}}
    {{- $sample := get $known $key -}}
    {{- if not (hasKey $known $key) -}}
      {{- fail (printf "%s.%s: there is no such key; use one of %s" $path $key (keys $known | sortAlpha | join ", ")) -}}
    {{- else if kindIs "invalid" $value -}}
    {{- else if ne (kindIs "map" $sample) (kindIs "map" $value) -}}
      {{- fail (printf "%s.%s: give a value such as %s" $path $key (toJson $sample)) -}}
    {{- else if and (kindIs "map" $value) (ne $path "config.clouds") -}}
      {{- include "drover.checkKeys" (list (print $path "." $key) $value $sample) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}

{{/* A map as TOML, in dotted keys. toToml would write a whole number from a values file as 20.0. */}}
{{- define "drover.toml" -}}
  {{- $prefix := first . -}}
  {{- range $key, $value := last . -}}
    {{- $name := regexMatch "^[\\w-]+$" $key | ternary $key (toJson $key) | print $prefix -}}
    {{- if kindIs "map" $value -}}
      {{- include "drover.toml" (list (print $name ".") $value) -}}
    {{- else if not (kindIs "invalid" $value) -}}
      {{- printf "%s = %s\n" $name (toJson $value) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
