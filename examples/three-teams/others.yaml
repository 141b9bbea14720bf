# Two gangs, each within its team's share. A namespace's jobs go to its queue by default.
apiVersion: v1
kind: Namespace
metadata:
  name: speech
---
apiVersion: batch/v1
kind: Job
metadata:
  name: asr
  namespace: speech
  annotations:
    npusched.io/time-limit: 1h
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
          command: [sleep, "600"]
          resources:
            limits: {huawei.com/Ascend910: 8}
---
apiVersion: v1
kind: Namespace
metadata:
  name: language
---
apiVersion: batch/v1
kind: Job
metadata:
  name: sft
  namespace: language
  annotations:
    npusched.io/time-limit: 2h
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
          command: [sleep, "600"]
          resources:
            limits: {huawei.com/Ascend910: 8}
