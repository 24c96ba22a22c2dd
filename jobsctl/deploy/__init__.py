"""Deploys a controller to a VM of its own, and backs up and restores its home."""
