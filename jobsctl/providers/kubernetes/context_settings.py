"""Resolves the `kubernetes` config section for one context."""

import re
from fnmatch import fnmatchcase

from jobsctl.providers.errors import PermanentError
from jobsctl.providers.kubernetes.config import KubernetesConfig, KubernetesContext
from jobsctl.providers.kubernetes.kubeconfig import read_kubeconfig
from jobsctl.spec import Config
from jobsctl.spec.config.layering import layer

_NOT_ACCOUNTS = (None, "SERVICE_ACCOUNT", "NO_UPLOAD", "NONE", "LOCAL_CREDENTIALS")


def settings_for(config: Config, context: str) -> KubernetesContext:
    """Return the general settings, overridden by the context's entry in `context_configs`."""
    general = KubernetesConfig.of(config)
    if not (own := general.context_configs.get(context)):
        return general
    shared = {k: v for k, v in general.written().items() if k in KubernetesContext.model_fields}
    return KubernetesContext.model_validate(layer(shared, own.written()))


def namespace_in(settings: KubernetesContext, context: str) -> str:
    name = settings.namespace or read_kubeconfig().namespaces[context]
    if not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", name):
        raise PermanentError(f"{name!r} cannot be the name of a namespace")
    return name


def identity_in(settings: KubernetesContext, context: str) -> str | None:
    """Return the `remote_identity` that applies to the context."""
    identity = settings.remote_identity
    if isinstance(identity, dict):
        return next((name for glob, name in identity.items() if fnmatchcase(context, glob)), None)
    return identity


def service_account_in(settings: KubernetesContext, context: str) -> str | None:
    """Return the service account that `remote_identity` names, if it names one."""
    identity = identity_in(settings, context)
    return None if identity in _NOT_ACCOUNTS else identity
