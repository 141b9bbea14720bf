"""Writes that make kube-scheduler ask about the right pod and node sooner."""
