"""Runs jobs on Compute Engine VMs, spot or on demand."""
