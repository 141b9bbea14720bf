# Needs the LeaderWorkerSet controller. One model served from two nodes.
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata:
  name: leader-worker-set
  labels:
    fault-scheduling: grace
spec:
  replicas: 1
  leaderWorkerTemplate:
    size: 2
    workerTemplate:
      spec:
        schedulerName: npu-scheduler
        containers:
          - name: ascend
            image: busybox:1.37
            command: [sh, -c, 'echo "rank $RANK has $ASCEND_VISIBLE_DEVICES"; sleep infinity']
            env:
              - name: RANK
                valueFrom: {fieldRef: {fieldPath: "metadata.annotations['hccl/rankIndex']"}}
              - name: ASCEND_VISIBLE_DEVICES
                valueFrom: {fieldRef: {fieldPath: "metadata.annotations['huawei.com/Ascend910']"}}
            resources:
              limits: {huawei.com/Ascend910: 8}
