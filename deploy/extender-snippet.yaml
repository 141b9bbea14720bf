# Written by `make manifests`. Do not edit.
# Merge this into an existing KubeSchedulerConfiguration: see docs/install.md.
percentageOfNodesToScore: 100
extenders:
- urlPrefix: http://127.0.0.1:8888
  filterVerb: filter
  prioritizeVerb: prioritize
  bindVerb: bind
  weight: 200
  nodeCacheCapable: true
  ignorable: false
  httpTimeout: 330s
  managedResources:
  - name: huawei.com/Ascend310
  - name: huawei.com/Ascend310P
  - name: huawei.com/Ascend910
  - name: huawei.com/npu
  - name: huawei.com/npu-core
