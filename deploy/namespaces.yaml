# Apart from npusched.yaml, so that `kubectl delete -f npusched.yaml` spares the jobs' history
# and the components of Huawei and Volcano.
apiVersion: v1
kind: Namespace
metadata: {name: npusched}
---
apiVersion: v1
kind: Namespace
metadata: {name: mindx-dl}
---
apiVersion: v1
kind: Namespace
metadata: {name: volcano-system}
