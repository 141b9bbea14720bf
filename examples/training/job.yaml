# Three ranks of train.py, which save on SIGTERM and resume after a restart. First run:
#   kubectl create configmap training --from-file=examples/training/train.py
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: training
spec:
  accessModes: [ReadWriteMany]  # a rank may come back on another node
  resources:
    requests: {storage: 1Gi}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: training
  labels:
    fault-scheduling: grace  # after a fault, each pod gets SIGTERM and its whole grace period
    fault-retry-times: "3"  # restarts after crashes; those after hardware faults are free
spec:
  completionMode: Indexed
  completions: 3
  parallelism: 3
  backoffLimit: 100  # every crashed pod counts, so leave room for pods x fault-retry-times
  template:
    spec:
      schedulerName: npu-scheduler
      restartPolicy: Never
      terminationGracePeriodSeconds: 60  # must cover one step and one checkpoint
      # This keeps Python from being process 1, which ignores SIGTERM until it has a handler.
      shareProcessNamespace: true
      containers:
        - name: ascend
          image: pytorch/pytorch  # or any image with PyTorch 2 and NumPy
          # No shell is in between, since a shell would not pass SIGTERM on.
          command: [python, /code/train.py]
          env:
            - name: RANK
              valueFrom: {fieldRef: {fieldPath: "metadata.annotations['hccl/rankIndex']"}}
            - name: WORLD_SIZE
              value: "3"
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
          resources:
            limits: {huawei.com/Ascend910: 4}
          volumeMounts:
            - {name: code, mountPath: /code, readOnly: true}
            - {name: checkpoints, mountPath: /checkpoints}
      volumes:
        - name: code
          configMap: {name: training}
        - name: checkpoints
          persistentVolumeClaim: {claimName: training}
