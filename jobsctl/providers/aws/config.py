"""The config section."""

from jobsctl.spec.config.providers import AwsConfig

__all__ = ["AwsConfig"]
