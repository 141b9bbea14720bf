apiVersion: v2
name: npusched
description: Gang scheduling and fault recovery for Huawei Ascend NPUs on the stock kube-scheduler
type: application
version: 0.1.0
appVersion: "0.1.0"
# The -0 admits vendors' versions, such as v1.30.4-eks-a737599.
kubeVersion: ">=1.28.0-0"
keywords: [ascend, npu, scheduler, gang-scheduling]
