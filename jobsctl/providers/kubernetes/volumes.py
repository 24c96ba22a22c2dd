"""Translates a job's `volumes` into those of a pod."""

import math
import posixpath

from jobsctl.providers.common.sdk import Json
from jobsctl.providers.errors import PermanentError
from jobsctl.spec import Volume
from jobsctl.spec.base.units import parse_gib

_COMMON_KEYS = {"sub_path", "mode"}
_CLAIM_CONFIG = {"storage_class_name", "access_mode"}


def pod_volume(name: str, path: str, volume: str | Volume) -> tuple[Json, Json]:
    """Return the entries for the pod's `volumes` and for its container's `volumeMounts`."""
    volume = Volume(name=volume) if isinstance(volume, str) else volume
    if not posixpath.isabs(path):
        raise PermanentError(f"the volume at {path} needs an absolute path")
    if "$" in path + volume.model_dump_json():
        raise PermanentError(f"the volume at {path} uses a variable that is unset, or a secret")
    source, keys = _source(volume)
    unused = volume.model_fields_set - keys - _COMMON_KEYS
    unused |= {f"config.{key}" for key in volume.config.keys() - _CLAIM_CONFIG}
    if unused:
        raise PermanentError(f"the volume at {path} cannot have {', '.join(sorted(unused))}")
    mount = {"name": name, "mountPath": path, "readOnly": volume.mode == "ro"}
    return {"name": name} | source, mount | {"subPath": volume.sub_path or ""}


def _source(volume: Volume) -> tuple[Json, set[str]]:
    """Return the volume's source, and the keys that this kind of volume takes."""
    if volume.name:
        return {"persistentVolumeClaim": {"claimName": volume.name}}, {"name", "use_existing"}
    if not volume.size:
        return {"hostPath": {"path": volume.host_path}}, {"host_path"}
    claim = {
        "accessModes": [volume.config.get("access_mode", "ReadWriteOnce")],
        "storageClassName": volume.config.get("storage_class_name"),
        "resources": {"requests": {"storage": f"{math.ceil(parse_gib(volume.size) * 1024)}Mi"}},
    }
    template = {"metadata": {"labels": volume.labels}, "spec": claim}
    keys = {"size", "labels", "config"} | ({"type"} if volume.type == "k8s-pvc" else set())
    return {"ephemeral": {"volumeClaimTemplate": template}}, keys
