# Eight independent runs of one node each: more than the whole cluster.
apiVersion: v1
kind: Namespace
metadata:
  name: vision
---
apiVersion: batch/v1
kind: Job
metadata:
  name: sweep
  namespace: vision
  annotations:
    npusched.io/time-limit: 4h
spec:
  completionMode: NonIndexed
  completions: 8
  parallelism: 8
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
