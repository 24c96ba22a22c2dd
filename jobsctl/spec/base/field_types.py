"""The field types that models share: text, choices, lists, secrets and free-form data."""

import os
import re
from collections.abc import Callable, Mapping
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Discriminator,
    Field,
    PlainSerializer,
    SecretStr,
    SerializationInfo,
    Tag,
    WithJsonSchema,
    create_model,
)

from jobsctl.spec.base.errors import nearest_name_hint
from jobsctl.spec.base.section import REVEAL_SECRETS, Section
from jobsctl.spec.yaml.values import with_yaml_types

T = TypeVar("T")
U = TypeVar("U")

VARIABLE_REFERENCE = re.compile(r"\$(?:\{(\w+)\}|(\w+))", re.ASCII)
_SURROGATE = re.compile("[\ud800-\udfff]")


def as_text(value: Any) -> str:
    """Convert a scalar to text that a variable, path or script can hold."""
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if not isinstance(value, str | int | float):
        found = {"<map>": "a map", "<list>": "a list"}.get(_shape(value), "an empty value")
        raise ValueError(f"expected text, not {found}")
    text = str(value)
    if "\0" in text:
        raise ValueError("contains a NUL character, which no variable, path or script can hold")
    if _SURROGATE.search(text):
        raise ValueError("contains bytes that are not valid UTF-8")
    return text


def require(is_valid: Callable[[Any], object], message: str) -> AfterValidator:
    """A validator that fails with `message` unless the value is valid. `{}` is the value."""

    def check(value: Any) -> Any:
        if not is_valid(value):
            raise ValueError(message.replace("{}", repr(value)))
        return value

    return AfterValidator(check)


def as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def one_or_several(item: Any) -> BeforeValidator:
    """A validator that lets a list of one item be written without its brackets."""
    return BeforeValidator(as_list, json_schema_input_type=item | list[item])


def choice(*options: str, or_variable: bool = False) -> BeforeValidator:
    """A validator that accepts one of `options`, in any letter case."""
    by_folded = {option.casefold(): option for option in options}

    def choose(value: Any) -> str:
        text = as_text(value)
        if or_variable and VARIABLE_REFERENCE.search(text):
            return text
        if (option := by_folded.get(text.strip().casefold())) is None:
            raise ValueError(f"unknown value {text!r}; {nearest_name_hint(text, options)}")
        return option

    # The enum is for completion in editors; the pattern is what admits other letter case.
    pattern = f"^({re.sub('[a-z]', lambda m: f'[{m[0]}{m[0].upper()}]', '|'.join(by_folded))})$"
    forms = [{"enum": list(options)}, {"pattern": rf"{pattern}|\$" if or_variable else pattern}]
    schema = WithJsonSchema({"type": "string", "anyOf": forms})
    return BeforeValidator(choose, json_schema_input_type=Annotated[str, schema])


def _shape(value: Any) -> str:
    if isinstance(value, Mapping | BaseModel):
        return "<map>"
    return "<list>" if isinstance(value, list | tuple) else "<scalar>"


def by_shape(expected: str) -> Discriminator:
    """Choose a member of `ScalarOrList` or `ScalarOrMap`, so that only its errors show."""
    return Discriminator(
        _shape, custom_error_type="shape", custom_error_message=f"expected {expected}"
    )


ScalarOrList = Annotated[T, Tag("<scalar>")] | Annotated[U, Tag("<list>")]
ScalarOrMap = Annotated[T, Tag("<scalar>")] | Annotated[U, Tag("<map>")]


def _as_secret(value: Any) -> SecretStr:
    return SecretStr(as_text(value.get_secret_value() if isinstance(value, SecretStr) else value))


def _write_secret(secret: SecretStr, info: SerializationInfo) -> str | None:
    return secret.get_secret_value() if info.context == REVEAL_SECRETS else None


def _as_free_form(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {as_text(key): _as_free_form(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_free_form(item) for item in value]
    value = with_yaml_types(value)
    return value if value is None or isinstance(value, int | float) else as_text(value)


def as_free_form_map(value: Any) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise ValueError("expected a map of `key: value` lines")
    return dict(_as_free_form(value))


def unchecked_section(name: str, keys: str) -> type[Section]:
    """Make a section that takes any value for each of these keys. Only their names are checked."""
    fields: dict[str, Any] = dict.fromkeys(keys.split(), (FreeForm, None))
    return create_model(name, __base__=Section, **fields)


Text = Annotated[
    str, BeforeValidator(as_text), WithJsonSchema({"type": ["string", "number", "boolean"]})
]
Name = Annotated[Text, require(bool, "is empty")]
Texts = Annotated[tuple[Text, ...], one_or_several(Text)]
Labels = dict[Name, Text]
Secret = Annotated[SecretStr, BeforeValidator(_as_secret), PlainSerializer(_write_secret)]
Count = Annotated[int, Field(ge=0)]
PositiveCount = Annotated[int, Field(ge=1)]
PositiveNumber = Annotated[float, Field(gt=0, allow_inf_nan=False)]

FreeForm = Annotated[Any, BeforeValidator(_as_free_form)]
"""Data that jobsctl does not validate."""
FreeFormMap = Annotated[dict[str, Any], BeforeValidator(as_free_form_map)]
