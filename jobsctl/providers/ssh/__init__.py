"""Runs jobs on hosts that exist already, and that are somebody's own."""
