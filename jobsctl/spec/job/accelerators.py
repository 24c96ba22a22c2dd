"""Parses and writes the forms of `accelerators`."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator, WithJsonSchema

from jobsctl.spec.base.field_types import as_text
from jobsctl.spec.base.units import Amount, format_number, parse_cpus, parse_memory

_DEVICE_MEMORY = re.compile(r"[\d.]+(e[-+]?\d+)? *[mgt]i?b?\+?", re.IGNORECASE)
_NAME = re.compile(r"\w[\w. -]*")


@dataclass(frozen=True)
class Accelerator:
    """A number of devices, chosen by name, or by their memory and optionally their maker."""

    name: str | None
    count: float = 1.0
    memory: Amount | None = None
    maker: str | None = None

    def __str__(self) -> str:
        device = self.name
        if self.memory:
            device = format_number(self.memory.value) + ("GB+" if self.memory.at_least else "GB")
        return ":".join(filter(None, (self.maker, device, format_number(self.count))))

    def implied_cloud(self) -> str | None:
        """The cloud that a TPU's name implies. GKE has names of its own for them."""
        name = (self.name or "").lower()
        if not name.startswith("tpu-"):
            return None
        return "kubernetes" if name.endswith(("slice", "device")) else "gcp"


@dataclass(frozen=True)
class AcceleratorChoice:
    """The value of `accelerators`: the accelerators that a task can run on."""

    options: tuple[Accelerator, ...]
    ordered: bool = False
    """Whether they are in order of preference. If not, the cheapest goes first."""


def parse_accelerator(value: Any) -> Accelerator:
    text = str(value) if isinstance(value, Accelerator) else as_text(value)
    parts = [part.strip() for part in text.split(":")]
    maker = None
    if len(parts) > 1 and _NAME.fullmatch(parts[0]) and _DEVICE_MEMORY.fullmatch(parts[1]):
        maker = parts.pop(0).lower()
    device, *counts = parts
    by_memory = _DEVICE_MEMORY.fullmatch(device)
    if len(counts) > 1 or not (by_memory or _NAME.fullmatch(device)):
        raise ValueError(f"expected a form such as A100, A100:8 or 80GB+:4, not {text!r}")
    count = _parse_count(counts[0], device) if counts else 1.0
    if by_memory:
        return Accelerator(None, count, parse_memory(device), maker)
    return Accelerator(device, count)


def _parse_count(text: str, device: str) -> float:
    with suppress(ValueError):
        if not (count := parse_cpus(text)).at_least:
            return count.value
    raise ValueError(f"the count of {device} must be a number above 0, without '+', not {text!r}")


def _parse_item(item: Any) -> list[Accelerator]:
    if not isinstance(item, Mapping):
        return [parse_accelerator(item)]
    return [
        parse_accelerator(name if count is None else f"{name}:{as_text(count)}")
        for name, count in item.items()
    ]


def _parse_choice(value: Any) -> AcceleratorChoice:
    if isinstance(value, AcceleratorChoice):
        return value
    if isinstance(value, set | frozenset):
        value = dict.fromkeys(sorted(value, key=str))
    is_list = isinstance(value, list | tuple)
    items = value if is_list else [value]
    options = tuple(dict.fromkeys(option for item in items for option in _parse_item(item)))
    if not options:
        raise ValueError("names no accelerator; leave it out to ask for none")
    return AcceleratorChoice(options, ordered=is_list and len(options) > 1)


def _write_choice(choice: AcceleratorChoice) -> Any:
    options = [str(option) for option in choice.options]
    if len(options) == 1:
        return options[0]
    return options if choice.ordered else dict.fromkeys(options)


OneAccelerator = Annotated[
    Accelerator,
    PlainValidator(parse_accelerator),
    PlainSerializer(str, return_type=str),
    WithJsonSchema({"type": "string"}),
]
Accelerators = Annotated[
    AcceleratorChoice,
    PlainValidator(_parse_choice),
    PlainSerializer(_write_choice),
    WithJsonSchema({"type": ["string", "number", "array", "object"]}),
]
