{{/* Lays the values' config over .settings, the overlay's drover.toml. */}}
{{- define "drover.configure" -}}
  {{- $namespace := .root.Release.Namespace -}}
  {{- $config := deepCopy .root.Values.config -}}
  {{- $known := .root.Files.Get "config/drover.toml" | replace "\n#:" "\n" | fromToml -}}
  {{- /* The sample spells most of a cloud's keys out only once. */ -}}
  {{- $anyCloud := dict -}}
  {{- range $cloud, $sample := $known.clouds -}}
    {{- $_ := merge $anyCloud $sample | set $known.clouds $cloud -}}
  {{- end -}}
  {{- include "drover.checkKeys" (list "config" $config $known) -}}
  {{- if $config.api -}}
    {{- fail "config.api: remove it, and set api, which chooses the roles too" -}}
  {{- end -}}
  {{- if and .settings.namespace (hasKey $config "namespace") (ne $config.namespace $namespace) -}}
    {{- fail (printf "config.namespace: drover's roles are in the release's namespace, %s; remove the key, and give helm --namespace" $namespace) -}}
  {{- end -}}
  {{- /* A drover that watches every namespace would act beside CAPG, each under a Lease of its own. */ -}}
  {{- $usual := dig "leader_election" "namespace" $namespace .settings -}}
  {{- if not (or .settings.namespace (eq $usual $namespace) (dig "leader_election" "namespace" "" $config)) -}}
    {{- fail (printf "drover must share the Go controller's Lease; give helm --namespace %s, or set config.leader_election.namespace to where that controller runs" $usual) -}}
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
The names of actions and accounts are left to drover. A key with no value is dropped, as it would
take the overlay's own with it, such as the address of the probes.
*/}}
{{- define "drover.checkKeys" -}}
  {{- $path := first . -}}
  {{- $known := last . -}}
  {{- $given := index . 1 -}}
  {{- range $key, $value := $given -}}
    {{- $sample := get $known $key -}}
    {{- if not (hasKey $known $key) -}}
      {{- fail (printf "%s.%s: there is no such key; use one of %s" $path $key (keys $known | sortAlpha | join ", ")) -}}
    {{- else if kindIs "invalid" $value -}}
      {{- $_ := unset $given $key -}}
    {{- else if ne (kindIs "map" $sample) (kindIs "map" $value) -}}
      {{- fail (printf "%s.%s: give a value such as %s" $path $key (toJson $sample)) -}}
    {{- else if and (kindIs "map" $value) (not (has $key (list "actions" "accounts"))) -}}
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
