# Needs the LeaderWorkerSet controller and A3 nodes. Two prefill instances of one node each, and
# one decode instance of two. Each instance starts whole and restarts alone, and the shared
# inferserviceid draws them all to one super-pod.
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata:
  name: prefill
  labels:
    inferserviceid: chat
    fault-scheduling: grace
    fault-retry-times: "3"
  annotations:
    huawei.com/schedule_policy: chip2-node16-sp
spec:
  replicas: 2
  leaderWorkerTemplate:
    size: 1
    workerTemplate:
      spec:
        schedulerName: npu-scheduler
        containers:
          - name: ascend
            image: busybox:1.37
            command: [sh, -c, 'echo "prefill has $ASCEND_VISIBLE_DEVICES"; sleep infinity']
            env:
              - name: ASCEND_VISIBLE_DEVICES
                valueFrom: {fieldRef: {fieldPath: "metadata.annotations['huawei.com/Ascend910']"}}
            resources:
              limits: {huawei.com/Ascend910: 16}
---
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata:
  name: decode
  labels:
    inferserviceid: chat
    fault-scheduling: grace
    fault-retry-times: "3"
  annotations:
    huawei.com/schedule_policy: chip2-node16-sp
spec:
  replicas: 1
  startupPolicy: LeaderReady  # the worker's node is kept until the leader is ready
  leaderWorkerTemplate:
    size: 2
    workerTemplate:
      spec:
        schedulerName: npu-scheduler
        containers:
          - name: ascend
            image: busybox:1.37
            command: [sh, -c, 'echo "decode $RANK has $ASCEND_VISIBLE_DEVICES"; sleep infinity']
            env:
              - name: RANK
                valueFrom: {fieldRef: {fieldPath: "metadata.annotations['hccl/rankIndex']"}}
              - name: ASCEND_VISIBLE_DEVICES
                valueFrom: {fieldRef: {fieldPath: "metadata.annotations['huawei.com/Ascend910']"}}
            resources:
              limits: {huawei.com/Ascend910: 16}
