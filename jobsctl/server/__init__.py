"""The controller's HTTP API, and the process that serves it."""
