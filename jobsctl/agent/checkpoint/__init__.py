"""The node's side of checkpoints: which files are finished, and how they reach the store."""
