"""The config section."""

from jobsctl.spec.config.providers import KubernetesConfig, KubernetesContext

__all__ = ["KubernetesConfig", "KubernetesContext"]
