"""Loads a job file, and applies the command line to it."""
