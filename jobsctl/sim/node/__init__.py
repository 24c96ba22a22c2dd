"""A simulated node, and the job that runs on it."""
