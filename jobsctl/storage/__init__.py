"""Object storage: buckets, staged files, checkpoints, and the layout of their keys."""
