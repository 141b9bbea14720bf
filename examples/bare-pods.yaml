# A gang without a controller. Nothing re-creates these pods, so faults are only recorded.
apiVersion: v1
kind: Pod
metadata:
  name: bare-pods-0
  labels:
    npusched.io/gang: bare-pods
  annotations:
    npusched.io/gang-size: "2"
    hccl/rankIndex: "0"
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
---
apiVersion: v1
kind: Pod
metadata:
  name: bare-pods-1
  labels:
    npusched.io/gang: bare-pods
  annotations:
    npusched.io/gang-size: "2"
    hccl/rankIndex: "1"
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
