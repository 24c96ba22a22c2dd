"""Commits nodes' checkpoints, and keeps the latest."""
