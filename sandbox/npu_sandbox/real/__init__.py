"""Real kubelets, containers and Huawei's device plugin, over a stand-in for the NPU driver.

`sandbox` puts the parts together. `gateway` makes the private network, `nodes` adds nodes to it,
and `boot` is each node's first process. `janitor` removes them, however the sandbox ends.
"""
