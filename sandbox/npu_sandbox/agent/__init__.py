"""The node agent: kubelet, Ascend device plugin, NodeD and npu-exporter for every node."""
