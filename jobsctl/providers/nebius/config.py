"""The config section."""

from jobsctl.spec.config.providers import NebiusConfig, NebiusRegion

__all__ = ["NebiusConfig", "NebiusRegion"]
