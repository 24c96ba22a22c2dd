"""Selects a job's local files, and uploads them."""
