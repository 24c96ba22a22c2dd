"""The Kubernetes provider: each node of a job is a pod, on any cluster in the kubeconfig."""
