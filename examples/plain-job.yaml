# Three independent pods of one chip. Each starts as soon as it fits.
apiVersion: batch/v1
kind: Job
metadata:
  name: plain-job
  labels:
    fault-scheduling: grace
spec:
  completions: 3
  parallelism: 3
  backoffLimit: 100  # every crashed pod counts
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
            limits: {huawei.com/Ascend910: 1}
