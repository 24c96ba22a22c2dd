"""The config section."""

from jobsctl.spec.config.providers import SshConfig

__all__ = ["SshConfig"]
