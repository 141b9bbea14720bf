# The label ring-controller.atlas makes the replicas one gang, ranked by ordinal.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: statefulset
  labels:
    ring-controller.atlas: ascend-910b
    fault-scheduling: grace
spec:
  replicas: 2
  podManagementPolicy: Parallel  # a gang needs all its pods at once
  serviceName: statefulset
  selector:
    matchLabels: {app: statefulset}
  template:
    metadata:
      labels: {app: statefulset}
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
