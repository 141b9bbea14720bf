# Needs Volcano's CRDs and job controller, but not its scheduler.
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata:
  name: volcano-job
  labels:
    ring-controller.atlas: ascend-910b
    fault-scheduling: force
    fault-retry-times: "3"
spec:
  schedulerName: npu-scheduler
  minAvailable: 2
  maxRetry: 100
  plugins:
    env: []
  tasks:
    - name: worker
      replicas: 2
      template:
        metadata:
          labels: {ring-controller.atlas: ascend-910b}
        spec:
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
