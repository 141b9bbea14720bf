"""The faults that can be injected."""

FAULTS = {
    "chip": "a chip is unhealthy",
    "chip-network": "a chip's network link is down",
    "chip-subhealth": "a chip is sub-healthy, but usable",
    "chip-preseparate": "a chip is withdrawn as soon as it is idle",
    "chip-recovering": "a chip is being reset",
    "chip-hang": "the process on a chip is reported hung",
    "node": "NodeD reports UnHealthy",
    "node-preseparate": "NodeD reports PreSeparate",
    "switch": "the switch is UnHealthy",
    "switch-subhealth": "the switch is SubHealthy",
    "plugin": "the device plugin is away, and the node advertises no NPUs",
    "plugin-restart": "the device plugin is restarting, which the Node does not show yet",
    "not-ready": "the kubelet reports NotReady, but still stops pods",
    "dead": "the node is silent, Ready is Unknown, and its pods never terminate",
    "lease": "the node is silent and its Lease lapses, but it still looks Ready",
}
