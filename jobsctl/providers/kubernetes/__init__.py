"""Runs jobs on any cluster that the user's kubeconfig reaches: each node is a pod."""
