# Compiled into drover, which installs these in a sandbox and validates manifests by them.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: machinehealthchecks.machine.openshift.io
spec:
  group: machine.openshift.io
  names:
    kind: MachineHealthCheck
    plural: machinehealthchecks
    shortNames:
    - mhc
    - mhcs
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.maxUnhealthy
      name: MaxUnhealthy
      type: string
    - jsonPath: .status.expectedMachines
      name: ExpectedMachines
      type: integer
    - jsonPath: .status.currentHealthy
      name: CurrentHealthy
      type: integer
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: Replaces Machines whose Nodes stay unhealthy.
        properties:
          spec:
            properties:
              maxUnhealthy:
                default: 100%
                description: With more unhealthy Machines than this, none is remediated.
                pattern: ^([0-9]+|(100|[0-9]{1,2})%)$
                x-kubernetes-int-or-string: true
              nodeStartupTimeout:
                default: 10m
                description: How long a Machine may lack a Node. "0" means for ever.
                pattern: ^(0|([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h))+)$
                type: string
              remediationTemplate:
                description: An object to create in place of deleting.
                properties:
                  apiVersion:
                    type: string
                  fieldPath:
                    type: string
                  kind:
                    type: string
                  name:
                    type: string
                  namespace:
                    type: string
                  resourceVersion:
                    type: string
                  uid:
                    type: string
                type: object
              selector:
                description: The Machines to check. Empty means all.
                properties:
                  matchExpressions:
                    items:
                      properties:
                        key:
                          type: string
                        operator:
                          type: string
                        values:
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    type: object
                type: object
              unhealthyConditions:
                items:
                  properties:
                    status:
                      minLength: 1
                      type: string
                    timeout:
                      pattern: ^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h))+$
                      type: string
                    type:
                      minLength: 1
                      type: string
                  type: object
                minItems: 1
                type: array
            type: object
          status:
            properties:
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    reason:
                      type: string
                    severity:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              currentHealthy:
                minimum: 0
                type: integer
              expectedMachines:
                minimum: 0
                type: integer
              remediationsAllowed:
                minimum: 0
                type: integer
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: machines.machine.openshift.io
spec:
  group: machine.openshift.io
  names:
    kind: Machine
    plural: machines
    shortNames: []
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .metadata.labels['machine\.openshift\.io/instance-type']
      name: Type
      type: string
    - jsonPath: .metadata.labels['machine\.openshift\.io/region']
      name: Region
      type: string
    - jsonPath: .metadata.labels['machine\.openshift\.io/zone']
      name: Zone
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.nodeRef.name
      name: Node
      priority: 1
      type: string
    - jsonPath: .spec.providerID
      name: ProviderID
      priority: 1
      type: string
    - jsonPath: .metadata.annotations['machine\.openshift\.io/instance-state']
      name: State
      priority: 1
      type: string
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: One cloud VM, and the Node that it becomes.
        properties:
          spec:
            properties:
              authoritativeAPI:
                enum:
                - MachineAPI
                - ClusterAPI
                type: string
              lifecycleHooks:
                description: Deletion waits at each of these points until its list is empty.
                properties:
                  preDrain:
                    items:
                      properties:
                        name:
                          maxLength: 256
                          minLength: 3
                          type: string
                        owner:
                          maxLength: 512
                          minLength: 3
                          type: string
                      required:
                      - name
                      - owner
                      type: object
                    type: array
                    x-kubernetes-list-map-keys:
                    - name
                    x-kubernetes-list-type: map
                  preTerminate:
                    items:
                      properties:
                        name:
                          maxLength: 256
                          minLength: 3
                          type: string
                        owner:
                          maxLength: 512
                          minLength: 3
                          type: string
                      required:
                      - name
                      - owner
                      type: object
                    type: array
                    x-kubernetes-list-map-keys:
                    - name
                    x-kubernetes-list-type: map
                type: object
              metadata:
                description: Labels and annotations for the Node.
                properties:
                  annotations:
                    additionalProperties:
                      type: string
                    type: object
                  generateName:
                    type: string
                  labels:
                    additionalProperties:
                      type: string
                    type: object
                  name:
                    type: string
                  namespace:
                    type: string
                  ownerReferences:
                    items:
                      properties:
                        apiVersion:
                          type: string
                        blockOwnerDeletion:
                          type: boolean
                        controller:
                          type: boolean
                        kind:
                          type: string
                        name:
                          type: string
                        uid:
                          type: string
                      required:
                      - apiVersion
                      - kind
                      - name
                      - uid
                      type: object
                    type: array
                    x-kubernetes-list-map-keys:
                    - uid
                    x-kubernetes-list-type: map
                type: object
              providerID:
                description: Names the VM. Set by the controller.
                type: string
              providerSpec:
                properties:
                  value:
                    description: The VM to make. Its kind chooses the cloud.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                type: object
              taints:
                description: Taints for the Node.
                items:
                  properties:
                    effect:
                      type: string
                    key:
                      type: string
                    timeAdded:
                      format: date-time
                      type: string
                    value:
                      type: string
                  required:
                  - effect
                  - key
                  type: object
                type: array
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
              authoritativeAPI:
                enum:
                - MachineAPI
                - ClusterAPI
                - Migrating
                type: string
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    reason:
                      type: string
                    severity:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              errorMessage:
                type: string
              errorReason:
                type: string
              lastOperation:
                properties:
                  description:
                    type: string
                  lastUpdated:
                    format: date-time
                    type: string
                  state:
                    type: string
                  type:
                    type: string
                type: object
              lastUpdated:
                format: date-time
                type: string
              nodeRef:
                properties:
                  apiVersion:
                    type: string
                  fieldPath:
                    type: string
                  kind:
                    type: string
                  name:
                    type: string
                  namespace:
                    type: string
                  resourceVersion:
                    type: string
                  uid:
                    type: string
                type: object
              phase:
                description: Provisioning, Provisioned, Running, Deleting or Failed.
                type: string
              providerStatus:
                description: What the cloud says of the VM.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              synchronizedGeneration:
                format: int64
                type: integer
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: machinesets.machine.openshift.io
spec:
  group: machine.openshift.io
  names:
    kind: MachineSet
    plural: machinesets
    shortNames: []
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.replicas
      name: Desired
      type: integer
    - jsonPath: .status.replicas
      name: Current
      type: integer
    - jsonPath: .status.readyReplicas
      name: Ready
      type: integer
    - jsonPath: .status.availableReplicas
      name: Available
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: Keeps a number of like Machines.
        properties:
          spec:
            properties:
              authoritativeAPI:
                enum:
                - MachineAPI
                - ClusterAPI
                type: string
              deletePolicy:
                description: Which Machines go first when the set shrinks.
                enum:
                - Random
                - Newest
                - Oldest
                type: string
              minReadySeconds:
                format: int32
                type: integer
              replicas:
                default: 1
                format: int32
                type: integer
              selector:
                description: Must match the template's labels.
                properties:
                  matchExpressions:
                    items:
                      properties:
                        key:
                          type: string
                        operator:
                          type: string
                        values:
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    type: object
                type: object
              template:
                properties:
                  metadata:
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        type: object
                      generateName:
                        type: string
                      labels:
                        additionalProperties:
                          type: string
                        type: object
                      name:
                        type: string
                      namespace:
                        type: string
                      ownerReferences:
                        items:
                          properties:
                            apiVersion:
                              type: string
                            blockOwnerDeletion:
                              type: boolean
                            controller:
                              type: boolean
                            kind:
                              type: string
                            name:
                              type: string
                            uid:
                              type: string
                          required:
                          - apiVersion
                          - kind
                          - name
                          - uid
                          type: object
                        type: array
                        x-kubernetes-list-map-keys:
                        - uid
                        x-kubernetes-list-type: map
                    type: object
                  spec:
                    properties:
                      authoritativeAPI:
                        enum:
                        - MachineAPI
                        - ClusterAPI
                        type: string
                      lifecycleHooks:
                        description: Deletion waits at each of these points until its list is empty.
                        properties:
                          preDrain:
                            items:
                              properties:
                                name:
                                  maxLength: 256
                                  minLength: 3
                                  type: string
                                owner:
                                  maxLength: 512
                                  minLength: 3
                                  type: string
                              required:
                              - name
                              - owner
                              type: object
                            type: array
                            x-kubernetes-list-map-keys:
                            - name
                            x-kubernetes-list-type: map
                          preTerminate:
                            items:
                              properties:
                                name:
                                  maxLength: 256
                                  minLength: 3
                                  type: string
                                owner:
                                  maxLength: 512
                                  minLength: 3
                                  type: string
                              required:
                              - name
                              - owner
                              type: object
                            type: array
                            x-kubernetes-list-map-keys:
                            - name
                            x-kubernetes-list-type: map
                        type: object
                      metadata:
                        description: Labels and annotations for the Node.
                        properties:
                          annotations:
                            additionalProperties:
                              type: string
                            type: object
                          generateName:
                            type: string
                          labels:
                            additionalProperties:
                              type: string
                            type: object
                          name:
                            type: string
                          namespace:
                            type: string
                          ownerReferences:
                            items:
                              properties:
                                apiVersion:
                                  type: string
                                blockOwnerDeletion:
                                  type: boolean
                                controller:
                                  type: boolean
                                kind:
                                  type: string
                                name:
                                  type: string
                                uid:
                                  type: string
                              required:
                              - apiVersion
                              - kind
                              - name
                              - uid
                              type: object
                            type: array
                            x-kubernetes-list-map-keys:
                            - uid
                            x-kubernetes-list-type: map
                        type: object
                      providerID:
                        description: Names the VM. Set by the controller.
                        type: string
                      providerSpec:
                        properties:
                          value:
                            description: The VM to make. Its kind chooses the cloud.
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                        type: object
                      taints:
                        description: Taints for the Node.
                        items:
                          properties:
                            effect:
                              type: string
                            key:
                              type: string
                            timeAdded:
                              format: date-time
                              type: string
                            value:
                              type: string
                          required:
                          - effect
                          - key
                          type: object
                        type: array
                    type: object
                type: object
            type: object
          status:
            properties:
              authoritativeAPI:
                enum:
                - MachineAPI
                - ClusterAPI
                - Migrating
                type: string
              availableReplicas:
                format: int32
                type: integer
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    reason:
                      type: string
                    severity:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              errorMessage:
                type: string
              errorReason:
                type: string
              fullyLabeledReplicas:
                format: int32
                type: integer
              labelSelector:
                type: string
              observedGeneration:
                format: int64
                type: integer
              readyReplicas:
                format: int32
                type: integer
              replicas:
                format: int32
                type: integer
              synchronizedGeneration:
                format: int64
                type: integer
            type: object
        type: object
    served: true
    storage: true
    subresources:
      scale:
        labelSelectorPath: .status.labelSelector
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas
      status: {}
