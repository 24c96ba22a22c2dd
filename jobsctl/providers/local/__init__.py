"""Runs jobs on this machine: each node is a process tree with a home directory of its own."""
