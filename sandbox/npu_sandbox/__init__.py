"""A real Kubernetes control plane with simulated Ascend nodes."""
