"""The controller: an event changes a job, the change is stored, and its effects bring new events.

`app` assembles it, `service` is its API, and `reconcile` is that loop.
"""
