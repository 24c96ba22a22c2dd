"""The config section."""

from jobsctl.spec.config.providers import AzureConfig

__all__ = ["AzureConfig"]
