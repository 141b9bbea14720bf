apiVersion: v1
kind: Namespace
metadata: {name: pretraining}
---
apiVersion: v1
kind: Namespace
metadata: {name: research}
---
apiVersion: v1
kind: Namespace
metadata: {name: notebooks}
---
# One gang on two A3 nodes.
apiVersion: batch/v1
kind: Job
metadata:
  name: base-model
  namespace: pretraining
  annotations:
    npusched.io/time-limit: 6h
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  template:
    spec:
      schedulerName: npu-scheduler
      restartPolicy: Never
      containers:
        - name: ascend
          image: busybox:1.37
          command: [sleep, "3600"]
          resources:
            limits: {huawei.com/Ascend910: 16}
---
# Five trials of a node each. One user may run three.
apiVersion: batch/v1
kind: Job
metadata:
  name: sweep
  namespace: research
  annotations:
    npusched.io/user: user-1
spec:
  completions: 5
  parallelism: 5
  template:
    spec:
      schedulerName: npu-scheduler
      restartPolicy: Never
      nodeSelector: {accelerator-type: module-910b-8}
      containers:
        - name: ascend
          image: busybox:1.37
          command: [sleep, "3600"]
          resources:
            limits: {huawei.com/Ascend910: 8}
---
# Two more, of another user. Only one node is left beside the service's guarantee.
apiVersion: batch/v1
kind: Job
metadata:
  name: ablation
  namespace: research
  annotations:
    npusched.io/user: user-2
spec:
  completions: 2
  parallelism: 2
  template:
    spec:
      schedulerName: npu-scheduler
      restartPolicy: Never
      nodeSelector: {accelerator-type: module-910b-8}
      containers:
        - name: ascend
          image: busybox:1.37
          command: [sleep, "3600"]
          resources:
            limits: {huawei.com/Ascend910: 8}
---
# One chip of 310P.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: notebook
  namespace: notebooks
  annotations:
    npusched.io/user: user-3
spec:
  replicas: 1
  selector:
    matchLabels: {app: notebook}
  template:
    metadata:
      labels: {app: notebook}
    spec:
      schedulerName: npu-scheduler
      containers:
        - name: ascend
          image: busybox:1.37
          command: [sleep, "3600"]
          resources:
            limits: {huawei.com/Ascend310P: 1}
