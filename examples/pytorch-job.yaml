# Needs the Kubeflow training operator. The master and the workers are one gang.
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: pytorch-job
  labels:
    fault-scheduling: grace
spec:
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      restartPolicy: OnFailure
      template: &pod
        spec:
          schedulerName: npu-scheduler
          containers:
            - name: pytorch
              image: busybox:1.37
              command: [sh, -c, 'echo "rank $NODE_RANK has $ASCEND_VISIBLE_DEVICES"; sleep 600']
              env:
                - name: NODE_RANK
                  valueFrom: {fieldRef: {fieldPath: "metadata.annotations['hccl/rankIndex']"}}
                - name: ASCEND_VISIBLE_DEVICES
                  valueFrom: {fieldRef: {fieldPath: "metadata.annotations['huawei.com/Ascend910']"}}
              resources:
                limits: {huawei.com/Ascend910: 8}
    Worker:
      replicas: 1
      restartPolicy: OnFailure
      template: *pod
