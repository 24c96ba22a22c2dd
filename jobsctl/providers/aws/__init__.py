"""Runs jobs on EC2 instances, spot or on demand."""
