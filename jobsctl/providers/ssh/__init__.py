"""The SSH provider: runs nodes on hosts that the user already has."""
