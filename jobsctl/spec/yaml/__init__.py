"""Reads and writes YAML, keeping the line and spelling of each value."""
