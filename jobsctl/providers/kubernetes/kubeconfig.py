"""Reads the contexts of the user's kubeconfig, without importing kubernetes-asyncio."""

import os
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

import yaml

from jobsctl.providers.errors import CredentialsError

IN_CLUSTER = "in-cluster"
_IN_CLUSTER_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


@dataclass
class Kubeconfig:
    """The merged contexts of the kubeconfig's files. In a pod with none, `files` is empty."""

    files: list[Path] = field(default_factory=list)
    namespaces: dict[str, str] = field(default_factory=dict)  # by context
    current: str | None = None


def search_path() -> str:
    return os.environ.get("KUBECONFIG") or "~/.kube/config"


def read_kubeconfig() -> Kubeconfig:
    """Merge the files on the search path. As for kubectl, the first to set a value wins."""
    merged = Kubeconfig()
    for path in (Path(each).expanduser() for each in search_path().split(os.pathsep)):
        if path.is_file() and (part := _read(path, path.stat().st_mtime_ns)):
            merged.files.append(path)
            merged.namespaces = part.namespaces | merged.namespaces
            merged.current = merged.current or part.current
    if not merged.files and "KUBECONFIG" not in os.environ and _IN_CLUSTER_NAMESPACE.exists():
        return Kubeconfig([], {IN_CLUSTER: _IN_CLUSTER_NAMESPACE.read_text().strip()}, IN_CLUSTER)
    return merged


@lru_cache
def _read(path: Path, modified: int) -> Kubeconfig | None:
    try:
        if not (content := yaml.safe_load(path.read_bytes())):
            return None
        namespaces = {
            each["name"]: each["context"].get("namespace") or "default"
            for each in content.get("contexts") or ()
        }
    except (yaml.YAMLError, AttributeError, KeyError, TypeError):  # its text may quote a token
        raise CredentialsError(f"{path} is not a valid kubeconfig") from None
    return Kubeconfig([path], namespaces, content.get("current-context"))
