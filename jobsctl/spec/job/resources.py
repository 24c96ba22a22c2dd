"""The `resources` section, and the candidates that it expands to."""

from collections.abc import Iterator
from typing import Any

from pydantic import AliasChoices, Field

from jobsctl.spec.base.errors import Problem
from jobsctl.spec.base.field_types import Labels, Name
from jobsctl.spec.job.accelerators import Accelerator, Accelerators, OneAccelerator
from jobsctl.spec.job.infra import PLACE_KEYS, Cloud, Infra, narrowing_parts, split_infra
from jobsctl.spec.job.machine import JobRecovery, MachineRequest

MAX_CANDIDATES = 1000


class Candidate(MachineRequest):
    """One kind of machine, in one place, that a task can run on."""

    cloud: str | None = None
    region: str | None = None
    zone: str | None = None
    accelerator: OneAccelerator | None = None
    use_spot: bool = False
    ports: tuple[str, ...] = ()
    labels: Labels = Field({})

    def __hash__(self) -> int:
        place = (self.cloud, self.region, self.zone)
        return hash((place, self.instance_type, self.cpus, self.memory, self.accelerator))

    def settings(self) -> frozenset[str]:
        """The keys of `resources` that were given; `infra` counts as its parts."""
        given = self.model_fields_set
        return frozenset("accelerators" if name == "accelerator" else name for name in given)


class _ResourceKeys(MachineRequest):
    """The keys that `resources` and each of its alternatives can have."""

    infra: Infra | None = None
    cloud: Cloud | None = None
    region: Name | None = None
    zone: Name | None = None
    accelerators: Accelerators | None = Field(
        None, validation_alias=AliasChoices("accelerators", "gpus")
    )

    def given(self) -> dict[str, Any]:
        names = (name for name in _ResourceKeys.model_fields if name in self.model_fields_set)
        return {name: getattr(self, name) for name in names}


class Alternative(_ResourceKeys):
    """An entry of `any_of` or `ordered`. A null clears the value that it would inherit."""

    keeps_nulls = True


class Resources(_ResourceKeys):
    """The `resources` section: the machines that a task can run on."""

    any_of: tuple[Alternative, ...] = ()
    ordered: tuple[Alternative, ...] = ()

    def is_ordered(self) -> bool:
        return bool(self.ordered or (self.accelerators and self.accelerators.ordered))

    def recovery(self) -> JobRecovery:
        return self._requests()[0].get("job_recovery") or JobRecovery.empty()

    def candidates(self) -> tuple[Candidate, ...]:
        flat = (each for request in self._requests() for each in _candidates_of(request))
        return tuple(dict.fromkeys(flat))

    def conflicts(self) -> Iterator[Problem]:
        key = "ordered" if self.ordered else "any_of"
        if self.any_of and self.ordered:
            yield Problem(("ordered",), "cannot be used together with any_of")
        has_several = self.accelerators and len(self.accelerators.options) > 1
        if has_several and (self.ordered or (self.any_of and self.is_ordered())):
            yield Problem(("accelerators",), f"with {key}, give each its own entry there")
        requests = self._requests()
        for index, request in enumerate(requests):
            path = (key, index) if self.any_of or self.ordered else ("infra",)
            if "infra" in request and (mixed := [part for part in PLACE_KEYS if part in request]):
                message = f"infra cannot be mixed with {mixed[0]}; write infra: CLOUD/REGION/ZONE"
                yield Problem(path, message)
            if _recovery_of(request) != _recovery_of(requests[0]):
                yield Problem(path, "job_recovery must be the same for every entry")
        if sum(len(_accelerators_of(request)) for request in requests) > MAX_CANDIDATES:
            yield Problem((), f"makes more than {MAX_CANDIDATES:,} candidates")

    def _requests(self) -> list[dict[str, Any]]:
        """Each alternative with what it inherits."""
        outer = self.given()
        requests = []
        for own in [entry.given() for entry in self.ordered or self.any_of] or [{}]:
            if own.get("labels") and self.labels:
                own["labels"] = self.labels | own["labels"]
            inherited = outer | own
            requests.append({k: v for k, v in inherited.items() if v not in (None, (), {})})
        return requests


def _recovery_of(request: dict[str, Any]) -> dict[str, Any]:
    return dict(request.get("job_recovery") or JobRecovery.empty())


def _accelerators_of(request: dict[str, Any]) -> tuple[Accelerator | None, ...]:
    return request["accelerators"].options if "accelerators" in request else (None,)


def _candidates_of(request: dict[str, Any]) -> Iterator[Candidate]:
    place = {key: request[key] for key in PLACE_KEYS if key in request}
    if "infra" in request:
        place = split_infra(request["infra"])
    shared = {key: request[key] for key in MachineRequest.model_fields if key in request}
    for accelerator in _accelerators_of(request):
        fields: dict[str, Any] = shared | narrowing_parts(place)
        if accelerator:
            fields["accelerator"] = accelerator
            if cloud := accelerator.implied_cloud():
                fields.setdefault("cloud", cloud)
        yield Candidate.model_construct(**fields)
