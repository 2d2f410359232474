# Compiled into drover, which installs these in a sandbox and validates manifests by them.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: machineclasses.machine.sapcloud.io
spec:
  group: machine.sapcloud.io
  names:
    kind: MachineClass
    plural: machineclasses
    shortNames:
    - mcc
  scope: Namespaced
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A VM to make.
        properties:
          credentialsSecretRef:
            description: A Secret whose keys outrank secretRef's.
            properties:
              name:
                type: string
              namespace:
                type: string
            type: object
          nodeTemplate:
            description: The Node to expect, for scaling from zero.
            type: object
            x-kubernetes-preserve-unknown-fields: true
          provider:
            description: The cloud, as Gardener names it.
            type: string
          providerSpec:
            description: The VM to make.
            type: object
            x-kubernetes-preserve-unknown-fields: true
          secretRef:
            description: A Secret with userData and credentials.
            properties:
              name:
                type: string
              namespace:
                type: string
            type: object
        required:
        - providerSpec
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: machines.machine.sapcloud.io
spec:
  group: machine.sapcloud.io
  names:
    kind: Machine
    plural: machines
    shortNames:
    - mc
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.currentStatus.phase
      name: Status
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .metadata.labels.node
      name: Node
      type: string
    - jsonPath: .spec.providerID
      name: ProviderID
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: One cloud VM, and the Node that it becomes.
        properties:
          spec:
            properties:
              class:
                description: The class that describes the VM.
                properties:
                  apiGroup:
                    type: string
                  kind:
                    type: string
                  name:
                    type: string
                type: object
              creationTimeout:
                type: string
              disableHealthTimeout:
                type: boolean
              drainTimeout:
                type: string
              healthTimeout:
                type: string
              inPlaceUpdateTimeout:
                type: string
              machinePreserveTimeout:
                type: string
              maxEvictRetries:
                format: int32
                type: integer
              nodeConditions:
                type: string
              nodeTemplate:
                description: Labels, annotations and taints for the Node.
                properties:
                  metadata:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  spec:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                type: object
              providerID:
                description: Names the VM. Set by the controller.
                type: string
            type: object
          status:
            properties:
              addresses:
                items:
                  properties:
                    address:
                      type: string
                    type:
                      type: string
                  required:
                  - address
                  - type
                  type: object
                type: array
              conditions:
                items:
                  properties:
                    lastHeartbeatTime:
                      format: date-time
                      type: string
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - status
                  - type
                  type: object
                type: array
              currentStatus:
                properties:
                  lastUpdateTime:
                    format: date-time
                    type: string
                  phase:
                    type: string
                  preserveExpiryTime:
                    format: date-time
                    type: string
                  timeoutActive:
                    type: boolean
                type: object
              lastKnownState:
                type: string
              lastOperation:
                properties:
                  description:
                    type: string
                  errorCode:
                    type: string
                  lastUpdateTime:
                    format: date-time
                    type: string
                  state:
                    type: string
                  type:
                    type: string
                type: object
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
