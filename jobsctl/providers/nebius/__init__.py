"""Runs jobs on Nebius's virtual machines, preemptible or regular."""
