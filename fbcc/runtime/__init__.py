"""Ray: the cluster, and training on it."""
