apiVersion: v2
name: drover
description: A Kubernetes machine controller for OpenShift, Gardener and Cluster API
type: application
version: 0.1.0
appVersion: 0.1.0
keywords: [machine, openshift, gardener, cluster-api]
annotations:
  licenses: Apache-2.0
