"""For use inside a job: `from jobsctl.checkpoint import save`. It works on every node."""

from jobsctl.agent.checkpoint.api import SaveError, save

__all__ = ["SaveError", "save"]
