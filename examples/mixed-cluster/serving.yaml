apiVersion: v1
kind: Namespace
metadata: {name: serving}
---
# One replica on 910B. Its queue keeps room for a second.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: chat
  namespace: serving
spec:
  replicas: 1
  selector:
    matchLabels: {app: chat}
  template:
    metadata:
      labels: {app: chat}
    spec:
      schedulerName: npu-scheduler
      nodeSelector: {accelerator-type: module-910b-8}
      containers:
        - name: ascend
          image: busybox:1.37
          command: [sleep, "3600"]
          resources:
            limits: {huawei.com/Ascend910: 8}
