"""A node's transfers: staged files, mounted buckets, output and results."""
