# Needs Ascend Operator and Volcano's CRDs.
apiVersion: mindxdl.gitee.com/v1
kind: AscendJob
metadata:
  name: ascend-job
  labels:
    framework: pytorch
    ring-controller.atlas: ascend-910b
    fault-scheduling: force
    fault-retry-times: "3"
spec:
  schedulerName: npu-scheduler
  runPolicy:
    schedulingPolicy: {minAvailable: 2, queue: default}
  successPolicy: AllWorkers
  replicaSpecs:
    Master:
      replicas: 1
      restartPolicy: Never
      template: &pod
        metadata:
          labels: {ring-controller.atlas: ascend-910b}
        spec:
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
                requests: {huawei.com/Ascend910: 8}  # Ascend Operator does not read limits
                limits: {huawei.com/Ascend910: 8}
    Worker:
      replicas: 1
      restartPolicy: Never
      template: *pod
