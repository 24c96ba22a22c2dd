"""Matches a job to a cluster's nodes, and builds the node affinity that selects them."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from jobsctl.providers.common.gpus import Device
from jobsctl.providers.common.sdk import Json
from jobsctl.providers.errors import PermanentError
from jobsctl.spec import Accelerator, Candidate

GPU_RESOURCE = "nvidia.com/gpu"

_GKE_GPU = "cloud.google.com/gke-accelerator"
_KARPENTER_GPU = "karpenter.k8s.aws/instance-gpu-name"
_EKS_GPU = "eks.amazonaws.com/instance-gpu-name"
_AKS_GPU = "karpenter.azure.com/sku-gpu-name"
_GPU_LABELS = (
    _GKE_GPU,
    _KARPENTER_GPU,
    _EKS_GPU,
    _AKS_GPU,
    "nvidia.com/gpu.product",
    "gpu.nvidia.com/class",
    "skypilot.co/accelerator",
    "node.kubernetes.io/instance-type",  # on AKS, as in Standard_NC24ads_A100_v4
)
_GPU_MIB_LABELS = (
    "nvidia.com/gpu.memory",
    "karpenter.k8s.aws/instance-gpu-memory",
    "eks.amazonaws.com/instance-gpu-memory",
)
_GKE_SPOT = "cloud.google.com/gke-spot"
_KARPENTER_SPOT = "karpenter.sh/capacity-type"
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

# Requested for a job that does not set them. It may use more if the node has it to spare.
_DEFAULT_CPUS, _DEFAULT_GIB = 0.1, 0.25
_SUFFIXES = {"m": 1e-3, "k": 1e3, "M": 1e6, "G": 1e9, "T": 1e12, "P": 1e15}
_SUFFIXES |= {"Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40, "Pi": 2**50}


@dataclass(frozen=True)
class Size:
    """The resources that a pod requests, or that a node can allocate."""

    cpus: float
    memory: float  # GiB
    gpus: int

    @classmethod
    def requested_by(cls, candidate: Candidate) -> Self:
        cpus = candidate.cpus.value if candidate.cpus else _DEFAULT_CPUS
        memory = candidate.memory.value if candidate.memory else _DEFAULT_GIB
        if candidate.memory and candidate.memory.per_cpu:
            memory *= cpus if candidate.cpus else 1
        gpus = math.ceil(candidate.accelerator.count) if candidate.accelerator else 0
        return cls(cpus, memory, gpus)

    def covers(self, other: "Size") -> bool:
        return self.cpus >= other.cpus and self.memory >= other.memory and self.gpus >= other.gpus


@dataclass(frozen=True)
class KubeNode:
    """A Kubernetes node: its labels and its allocatable resources."""

    labels: dict[str, str]
    size: Size

    @classmethod
    def parse(cls, node: Json) -> Self:
        allocatable = node["status"].get("allocatable", {})
        resources = ("cpu", "memory", GPU_RESOURCE)
        cpus, memory, gpus = (_parse_quantity(allocatable.get(key, "0")) for key in resources)
        return cls(node["metadata"].get("labels", {}), Size(cpus, memory / 2**30, int(gpus)))

    @property
    def spot_label(self) -> str | None:
        return next((k for k, value in _SPOT_LABELS.items() if self.labels.get(k) == value), None)

    def gpu_label(self, wanted: Accelerator) -> tuple[str, str] | None:
        """Return the label that shows that the node has the wanted GPU model, if any does."""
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
        return f"{text}, spot" if self.spot_label else text


@dataclass(frozen=True)
class Fit:
    """What a job's pods request, and which nodes they may be scheduled on."""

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
    """Work out the candidate's fit, or raise PermanentError if no node could ever run it.

    `nodes` is None if they cannot be listed. With an autoscaler, more may be added.
    """
    size, wanted = Size.requested_by(candidate), candidate.accelerator
    may_have_others = nodes is None or bool(autoscaler)
    eligible = [
        node
        for node in nodes or ()
        if node.size.covers(size)
        and (not wanted or node.gpu_label(wanted))
        and candidate.zone in (None, node.labels.get(_ZONE_LABEL))
    ]
    if not may_have_others and not eligible:
        gpus = f", {wanted}" if wanted else ""
        zone = f" in {candidate.zone}" if candidate.zone else ""
        raise PermanentError(
            f"no node has {size.cpus:g} CPUs, {size.memory:g} GiB{gpus}{zone} (nodes:"
            f" {summary(nodes or ())}); if the cluster can add one, set `kubernetes.autoscaler`"
        )
    if not may_have_others and not candidate.use_spot and all(n.spot_label for n in eligible):
        raise PermanentError("only spot nodes fit the job; set `use_spot: true`")

    spot_labels = {node.spot_label for node in eligible}
    spot_labels.add(_SPOT_LABEL_OF_AUTOSCALER.get(autoscaler or ""))
    markets = [(key, _SPOT_LABELS[key]) for key in sorted(filter(None, spot_labels))]
    spot = candidate.use_spot and (bool(markets) or may_have_others)
    common = [_requirement(_ZONE_LABEL, candidate.zone)] if candidate.zone else []
    if not candidate.use_spot:
        common += [_requirement(*label, "NotIn") for label in markets]
    terms = intersect_terms([common], _any_of(markets if spot else []))
    if wanted:
        labels = sorted({label for node in eligible if (label := node.gpu_label(wanted))})
        labels += _autoscaler_gpu_labels(wanted, autoscaler) if may_have_others else []
        if not labels:
            raise PermanentError(f"no node is known to have {wanted}; name an NVIDIA GPU's model")
        terms = intersect_terms(terms, _any_of(list(dict.fromkeys(labels))))
    return Fit(size, spot, terms)


def intersect_terms(these: list[list[Json]], those: list[list[Json]]) -> list[list[Json]]:
    """Return the node selector terms that match the nodes that both lists match."""
    return [this + that for this in these for that in those]


def summary(nodes: Sequence[KubeNode]) -> str:
    """Describe the nodes for the user, counting those that are alike."""
    kinds = Counter(map(str, nodes)).most_common()
    return "; ".join(f"{count} with {kind}" for kind, count in kinds) or "none"


def _autoscaler_gpu_labels(wanted: Accelerator, autoscaler: str | None) -> list[tuple[str, str]]:
    """Return the labels that a node with this GPU would have, once an autoscaler adds it."""
    name = (wanted.name or "").lower()
    if not name or name.startswith("tpu-"):
        return []
    family = "tesla-" if name in ("k80", "p4", "p100", "v100", "t4", "a100") else ""
    gke_name = {"h100": "h100-80gb", "h100-mega": "h100-mega-80gb", "h200": "h200-141gb"}
    gke = [(_GKE_GPU, f"nvidia-{family}{gke_name.get(name, name)}")]
    karpenter = [(_KARPENTER_GPU, name), (_EKS_GPU, name), (_AKS_GPU, name.upper())]
    any_kind = [*gke, *karpenter, ("skypilot.co/accelerator", name)]
    return {"gke": gke, "karpenter": karpenter}.get(autoscaler or "", any_kind)


def _any_of(labels: list[tuple[str, str]]) -> list[list[Json]]:
    return [[_requirement(*label)] for label in labels] or [[]]


def _requirement(key: str, value: str, operator: str = "In") -> Json:
    return {"key": key, "operator": operator, "values": [value]}


def _parse_quantity(quantity: str) -> float:
    digits = re.sub(r"[A-Za-z]+$", "", quantity)
    return float(digits) * _SUFFIXES.get(quantity[len(digits) :], 1)
