# Two whole nodes, both or neither. It restarts after a hardware fault, and after three crashes at most.
apiVersion: batch/v1
kind: Job
metadata:
  name: indexed-job
  labels:
    fault-scheduling: grace
    fault-retry-times: "3"
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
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
            limits: {huawei.com/Ascend910: 8}
