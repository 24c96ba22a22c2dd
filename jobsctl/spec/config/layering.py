"""Merges a later layer of config over an earlier one."""

from collections.abc import Sequence
from typing import Any

# Mixing two of these could make a request that neither layer meant, or that is not valid.
_REPLACED_WHOLE = frozenset({("jobs", "controller", "resources")})
_COMMAND_LINES = frozenset({"command", "args"})
_MERGE_KEYS = {"volumeMounts": "mountPath"}


def layer(earlier: Any, later: Any, path: tuple[str, ...] = ()) -> Any:
    """Merge two values. Maps merge key by key, as do the lists in a pod; the rest is replaced."""
    if isinstance(earlier, dict) and isinstance(later, dict) and path not in _REPLACED_WHOLE:
        return earlier | {
            key: layer(earlier.get(key), value, (*path, key)) for key, value in later.items()
        }
    both_lists = isinstance(earlier, list) and isinstance(later, list)
    if both_lists and "pod_config" in path and path[-1] not in _COMMAND_LINES:
        return _layer_pod_list(earlier, later, path)
    return later


def nested(path: Sequence[str], value: Any) -> Any:
    """The layer that sets one value."""
    return {path[0]: nested(path[1:], value)} if path else value


def _layer_pod_list(earlier: list[Any], later: list[Any], path: tuple[str, ...]) -> list[Any]:
    merged = list(earlier)
    for item in later:
        index = _matching_index(item, earlier, path[-1])
        if index is None:
            merged.append(item)
        elif path[-1] in ("containers", "initContainers"):
            merged[index] = layer(merged[index], item, path)
        else:
            merged[index] = item
    return merged


def _matching_index(item: Any, earlier: list[Any], list_name: str) -> int | None:
    key = _MERGE_KEYS.get(list_name, "name")
    identity, *identities = (
        each.get(key) if isinstance(each, dict) else None for each in (item, *earlier)
    )
    if identity is not None and identity in identities:
        return identities.index(identity)
    if list_name == "containers" and earlier and identity is None:
        return 0  # A container without a name is the job's own, which comes first.
    return earlier.index(item) if item in earlier else None
