# Needs the JobSet controller. The pods of all its Jobs are one gang.
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: jobset
  labels:
    fault-scheduling: grace
spec:
  replicatedJobs:
    - name: worker
      replicas: 2
      template:
        spec:
          completions: 1
          parallelism: 1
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
                    limits: {huawei.com/Ascend910: 8}
