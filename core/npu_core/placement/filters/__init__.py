"""The rules that keep a pod off a node, or a request out of the cluster."""
