# Before 4.14 a budget cannot let a broken replica go, which would hold up a master's drain and
# so an upgrade. Nor is one needed, as masters are drained one at a time.
$patch: delete
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: drover
