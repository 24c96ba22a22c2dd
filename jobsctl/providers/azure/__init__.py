"""Runs jobs on Azure VMs, spot or on demand."""
