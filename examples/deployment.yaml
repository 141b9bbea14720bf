# Independent inference replicas, which the rebalancer may move when it is turned on.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: deployment
  labels:
    fault-scheduling: grace
    npusched.io/movable: "true"
spec:
  replicas: 2
  selector:
    matchLabels: {app: deployment}
  template:
    metadata:
      labels: {app: deployment}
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
            limits: {huawei.com/Ascend910: 2}
