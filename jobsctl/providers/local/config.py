"""The config section."""

from jobsctl.spec.config.providers import LocalConfig

__all__ = ["LocalConfig"]
