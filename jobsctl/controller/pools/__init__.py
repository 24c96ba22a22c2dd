"""Pools: worker sets (see `worker_sets`) whose workers run other jobs, in slots.

A worker's `run` is a slot server. A job on a pool has a slot in place of a machine, which
`provider` gives it, so the state machine treats it like any other job.
"""
