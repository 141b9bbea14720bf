# Four A3 nodes in blocks of 32 chips: ranks 0-1 share a super-pod, and so do ranks 2-3.
apiVersion: batch/v1
kind: Job
metadata:
  name: super-pod
  labels:
    fault-scheduling: force
    fault-retry-times: "3"
  annotations:
    sp-block: "32"
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  backoffLimit: 100  # every crashed pod counts, so leave room for pods x fault-retry-times
  template:
    spec:
      schedulerName: npu-scheduler
      restartPolicy: Never
      containers:
        - name: ascend
          image: busybox:1.37
          command: [sh, -c, 'echo "rank $RANK has $ASCEND_VISIBLE_DEVICES"; sleep 600']
          env:
            - name: RANK
              valueFrom: {fieldRef: {fieldPath: "metadata.annotations['hccl/rankIndex']"}}
            - name: ASCEND_VISIBLE_DEVICES
              valueFrom: {fieldRef: {fieldPath: "metadata.annotations['huawei.com/Ascend910']"}}
          resources:
            limits: {huawei.com/Ascend910: 16}
