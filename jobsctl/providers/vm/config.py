"""The config section."""

from jobsctl.spec.config.providers import VmCloudConfig

__all__ = ["VmCloudConfig"]
