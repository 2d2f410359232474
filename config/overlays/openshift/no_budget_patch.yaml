# Before 4.14 any budget refuses to evict replicas that are both unready, which would stop a
# master's drain and so an upgrade. Nor is one needed, as masters are drained one at a time.
$patch: delete
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: drover
