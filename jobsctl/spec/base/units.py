"""Field types for amounts, sizes and durations."""

import math
import re
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BeforeValidator, PlainSerializer, PlainValidator, WithJsonSchema

from jobsctl.spec.base.field_types import as_text

_NUMBER = r"(?:\d{1,30}(?:\.\d*)?|\.\d+)(?:e[-+]?\d{1,2})?"
_AMOUNT = re.compile(rf"({_NUMBER}) *([a-z]*) *(\+?)", re.ASCII)
_DURATION_PART = re.compile(rf"({_NUMBER}) *([a-z]+) *", re.ASCII)

_GIB_PER_UNIT = {"": 1.0} | {
    prefix + suffix: 1024.0**power
    for power, prefix in enumerate("kmgtp", start=-2)
    for suffix in ("", "b", "i", "ib")
}
_SECONDS_PER_UNIT = {
    unit: seconds
    for units, seconds in {
        "s sec secs second seconds": 1,
        "m min mins minute minutes": 60,
        "h hr hrs hour hours": 3600,
        "d day days": 86400,
        "w week weeks": 7 * 86400,
    }.items()
    for unit in units.split()
}


@dataclass(frozen=True)
class Amount:
    """A number of CPUs or of GiB, such as `4`, `16+` (at least) or `4x` (for each CPU)."""

    value: float
    at_least: bool = False
    per_cpu: bool = False

    def __str__(self) -> str:
        unit = "x" if self.per_cpu else ""
        return format_number(self.value) + unit + ("+" if self.at_least else "")


def format_number(number: float) -> str:
    return repr(float(number)).removesuffix(".0")


def _split_amount(value: Any, units: set[str], examples: str) -> tuple[float, str, bool]:
    text = str(value) if isinstance(value, Amount) else as_text(value)
    match = _AMOUNT.fullmatch(text.strip().lower())
    if not match or match[2] not in units:
        raise ValueError(f"expected {examples}, not {text!r}")
    if not 1e-30 < float(match[1]) < 1e30:
        raise ValueError("must be more than 0" if float(match[1]) == 0 else "is out of range")
    return float(match[1]), match[2], bool(match[3])


def parse_cpus(value: Any) -> Amount:
    number, _, at_least = _split_amount(value, {""}, "a number such as 4, 0.5 or 4+")
    return Amount(number, at_least)


def parse_memory(value: Any) -> Amount:
    examples = "a size such as 16, 16+, 512MB or 4x"
    number, unit, at_least = _split_amount(value, {*_GIB_PER_UNIT, "x"}, examples)
    return Amount(number * _GIB_PER_UNIT.get(unit, 1), at_least, per_cpu=unit == "x")


def parse_gib(value: Any) -> float:
    number, unit, at_least = _split_amount(value, {*_GIB_PER_UNIT}, "a size such as 256 or 1TB")
    if at_least:
        raise ValueError("takes an exact size, without '+'")
    return number * _GIB_PER_UNIT[unit]


def parse_seconds(value: Any, bare_unit: str = "s") -> float:
    text = as_text(value).strip().lower()
    if re.fullmatch(_NUMBER, text, re.ASCII):
        text += bare_unit
    seconds, position = 0.0, 0
    while (part := _DURATION_PART.match(text, position)) and part[2] in _SECONDS_PER_UNIT:
        seconds += float(part[1]) * _SECONDS_PER_UNIT[part[2]]
        position = part.end()
    if not text or position < len(text):
        raise ValueError(f"expected a duration such as 90s, 30m, 1h30m or 2d, not {value!r}")
    return seconds


def _whole_minutes(value: Any) -> int:
    return math.ceil(parse_seconds(value, bare_unit="m") / 60)


def parse_time_limit(value: Any) -> float:
    if (seconds := parse_seconds(value)) == 0:
        raise ValueError("must be more than 0; leave it out for no limit")
    return seconds


NUMBER_OR_TEXT = WithJsonSchema({"type": ["number", "string"]})
_AS_TEXT = PlainSerializer(str, return_type=str)
_AS_SECONDS = PlainSerializer(lambda seconds: int(seconds) if seconds % 1 == 0 else seconds)

Cpus = Annotated[Amount, PlainValidator(parse_cpus), _AS_TEXT, NUMBER_OR_TEXT]
Memory = Annotated[Amount, PlainValidator(parse_memory), _AS_TEXT, NUMBER_OR_TEXT]
Gib = Annotated[float, BeforeValidator(parse_gib), NUMBER_OR_TEXT]
WholeGib = Annotated[int, BeforeValidator(lambda v: math.ceil(parse_gib(v))), NUMBER_OR_TEXT]
Minutes = Annotated[int, BeforeValidator(_whole_minutes), NUMBER_OR_TEXT]
Seconds = Annotated[float, PlainValidator(lambda v: parse_seconds(v)), _AS_SECONDS, NUMBER_OR_TEXT]
TimeLimit = Annotated[float, PlainValidator(parse_time_limit), _AS_SECONDS, NUMBER_OR_TEXT]
