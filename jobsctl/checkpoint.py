"""The checkpoint API for code inside a job: `from jobsctl.checkpoint import save`."""

from jobsctl.agent.checkpoint.api import SaveError, save

__all__ = ["SaveError", "save"]
