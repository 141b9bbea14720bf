"""The three verbs that kube-scheduler calls."""
