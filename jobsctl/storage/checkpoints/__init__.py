"""Commits checkpoints: assembles the nodes' parts into a generation, and keeps the latest ones."""
