"""Which of a cluster's nodes can serve a job, and how its pods ask for them."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from jobsctl.providers.common.gpus import Device
from jobsctl.providers.errors import PermanentError
from jobsctl.providers.kubernetes.api import Json
from jobsctl.spec import Accelerator, Candidate

GPU_RESOURCE = "nvidia.com/gpu"

_GKE_GPU = "cloud.google.com/gke-accelerator"
_KARPENTER_GPU = "karpenter.k8s.aws/instance-gpu-name"
_EKS_GPU = "eks.amazonaws.com/instance-gpu-name"
_AKS_GPU = "karpenter.azure.com/sku-gpu-name"
_GPU_LABELS = (
    *(_GKE_GPU, _KARPENTER_GPU, _EKS_GPU, _AKS_GPU),
    *("nvidia.com/gpu.product", "gpu.nvidia.com/class", "skypilot.co/accelerator"),
    "node.kubernetes.io/instance-type",  # on AKS, as in Standard_NC24ads_A100_v4
)
_GPU_MIB_LABELS = (
    "nvidia.com/gpu.memory",
    "karpenter.k8s.aws/instance-gpu-memory",
    "eks.amazonaws.com/instance-gpu-memory",
)
_GKE_SPOT, _KARPENTER_SPOT = "cloud.google.com/gke-spot", "karpenter.sh/capacity-type"
_SPOT_LABELS = {
    _GKE_SPOT: "true",
    _KARPENTER_SPOT: "spot",
    "eks.amazonaws.com/capacityType": "SPOT",
    "kubernetes.azure.com/priority": "spot",
    "kubernetes.azure.com/scalesetpriority": "spot",
}
_SPOT_LABEL_OF_AUTOSCALER = {"gke": _GKE_SPOT, "karpenter": _KARPENTER_SPOT}
_ZONE_LABEL = "topology.kubernetes.io/zone"
_GPU_TAINTS = {GPU_RESOURCE: None, "sku": "gpu"}

# Requested for a job that does not say. It may use more if the node has it to spare.
_LEAST_CPUS, _LEAST_GIB = 0.1, 0.25
_SUFFIXES = {"m": 1e-3, "k": 1e3, "M": 1e6, "G": 1e9, "T": 1e12, "P": 1e15}
_SUFFIXES |= {"Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40, "Pi": 2**50}


@dataclass(frozen=True)
class Size:
    cpus: float
    memory: float  # GiB
    gpus: int

    @classmethod
    def asked_by(cls, candidate: Candidate) -> Self:
        cpus = candidate.cpus.value if candidate.cpus else _LEAST_CPUS
        memory = candidate.memory.value if candidate.memory else _LEAST_GIB
        if candidate.memory and candidate.memory.per_cpu:
            memory *= cpus if candidate.cpus else 1
        gpus = math.ceil(candidate.accelerator.count) if candidate.accelerator else 0
        return cls(cpus, memory, gpus)

    def holds(self, other: "Size") -> bool:
        return self.cpus >= other.cpus and self.memory >= other.memory and self.gpus >= other.gpus


@dataclass(frozen=True)
class KubeNode:
    labels: dict[str, str]
    size: Size

    @classmethod
    def parse(cls, node: Json) -> Self:
        has = node["status"].get("allocatable", {})
        cpus, memory, gpus = (_number(has.get(k, "0")) for k in ("cpu", "memory", GPU_RESOURCE))
        return cls(node["metadata"].get("labels", {}), Size(cpus, memory / 2**30, int(gpus)))

    @property
    def spot_label(self) -> str | None:
        return next((k for k, value in _SPOT_LABELS.items() if self.labels.get(k) == value), None)

    def label_of_gpu(self, wanted: Accelerator) -> tuple[str, str] | None:
        mib = next(filter(str.isdigit, (self.labels.get(k, "") for k in _GPU_MIB_LABELS)), None)
        for key in filter(self.labels.__contains__, _GPU_LABELS):
            if Device(self.labels[key], int(mib) / 1024 if mib else None).serves(wanted):
                return key, self.labels[key]
        return None

    def __str__(self) -> str:
        text = f"{self.size.cpus:g} CPUs, {self.size.memory:.1f} GiB"
        if self.size.gpus:
            model = next(filter(None, map(self.labels.get, _GPU_LABELS)), "unlabelled GPU")
            text += f", {self.size.gpus} x {model}"
        return text + ", spot" * bool(self.spot_label)


@dataclass(frozen=True)
class Fit:
    size: Size
    spot: bool
    terms: list[list[Json]]  # a node must meet all the requirements of any one term

    def tolerations(self) -> list[Json]:
        taints = (_GPU_TAINTS if self.size.gpus else {}) | (_SPOT_LABELS if self.spot else {})
        return [
            {"key": key, "effect": "NoSchedule"}
            | ({"value": value} if value else {"operator": "Exists"})
            for key, value in taints.items()
        ]


def fit(candidate: Candidate, nodes: Sequence[KubeNode] | None, autoscaler: str | None) -> Fit:
    """`nodes` is None if they cannot be listed. With an autoscaler, they are not all there is."""
    size, wanted = Size.asked_by(candidate), candidate.accelerator
    is_open = nodes is None or bool(autoscaler)
    able = [
        node
        for node in nodes or ()
        if node.size.holds(size)
        and (not wanted or node.label_of_gpu(wanted))
        and candidate.zone in (None, node.labels.get(_ZONE_LABEL))
    ]
    if not is_open:
        _require_one(candidate, able, nodes or ())

    spot_labels = {node.spot_label for node in able}
    spot_labels.add(_SPOT_LABEL_OF_AUTOSCALER.get(autoscaler or ""))
    markets = [(key, _SPOT_LABELS[key]) for key in sorted(filter(None, spot_labels))]
    spot = candidate.use_spot and (bool(markets) or is_open)
    common = [_requirement(_ZONE_LABEL, candidate.zone)] if candidate.zone else []
    if not candidate.use_spot:
        common += [_requirement(*label, "NotIn") for label in markets]
    terms = both([common], _any_of(markets if spot else []))
    if wanted:
        labels = sorted({label for node in able if (label := node.label_of_gpu(wanted))})
        labels += _labels_of_future_nodes(wanted, autoscaler) if is_open else []
        if not labels:
            raise PermanentError(f"no node is known to have {wanted}; name an NVIDIA GPU's model")
        terms = both(terms, _any_of(list(dict.fromkeys(labels))))
    return Fit(size, spot, terms)


def both(these: list[list[Json]], those: list[list[Json]]) -> list[list[Json]]:
    return [this + that for this in these for that in those]


def summary(nodes: Sequence[KubeNode]) -> str:
    kinds = Counter(map(str, nodes)).most_common()
    return "; ".join(f"{count} with {kind}" for kind, count in kinds) or "none"


def _require_one(candidate: Candidate, able: list[KubeNode], nodes: Sequence[KubeNode]) -> None:
    if not able:
        size = Size.asked_by(candidate)
        needs = (f"{size.cpus:g} CPUs", f"{size.memory:g} GiB", candidate.accelerator)
        zone = f" in {candidate.zone}" if candidate.zone else ""
        raise PermanentError(
            f"no node has {', '.join(str(need) for need in needs if need)}{zone}"
            f" (nodes: {summary(nodes)}); if the cluster can add one, set `kubernetes.autoscaler`"
        )
    if not candidate.use_spot and all(node.spot_label for node in able):
        raise PermanentError("only spot nodes fit the job; set `use_spot: true`")


def _labels_of_future_nodes(wanted: Accelerator, autoscaler: str | None) -> list[tuple[str, str]]:
    name = (wanted.name or "").lower()
    if not name or name.startswith("tpu-"):
        return []
    is_tesla = name in ("k80", "p4", "p100", "v100", "t4", "a100")
    gke_name = {"h100": "h100-80gb", "h100-mega": "h100-mega-80gb", "h200": "h200-141gb"}
    gke = [(_GKE_GPU, f"nvidia-{'tesla-' * is_tesla}{gke_name.get(name, name)}")]
    karpenter = [(_KARPENTER_GPU, name), (_EKS_GPU, name), (_AKS_GPU, name.upper())]
    any_kind = [*gke, *karpenter, ("skypilot.co/accelerator", name)]
    return {"gke": gke, "karpenter": karpenter}.get(autoscaler or "", any_kind)


def _any_of(labels: list[tuple[str, str]]) -> list[list[Json]]:
    return [[_requirement(*label)] for label in labels] or [[]]


def _requirement(key: str, value: str, operator: str = "In") -> Json:
    return {"key": key, "operator": operator, "values": [value]}


def _number(quantity: str) -> float:
    digits = re.sub(r"[A-Za-z]+$", "", quantity)
    return float(digits) * _SUFFIXES.get(quantity[len(digits) :], 1)
