"""The config section."""

from jobsctl.spec.config.providers import GcpConfig

__all__ = ["GcpConfig"]
