"""A job's directories on the node, and their reuse by another attempt."""
