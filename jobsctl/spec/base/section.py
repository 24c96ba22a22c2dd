"""The base class of every model of a job file or config file."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any, ClassVar, Self, cast

from pydantic import (
    AliasChoices,
    AliasPath,
    BaseModel,
    ConfigDict,
    SerializerFunctionWrapHandler,
    model_serializer,
    model_validator,
)
from pydantic.fields import FieldInfo

from jobsctl.spec.base.errors import InvalidKey, Problem, raise_problems, unknown_key

REVEAL_SECRETS = "reveal secrets"
"""The serialization context under which secrets keep their values."""

_empty_section = cache(lambda model: model.model_construct())


class Section(BaseModel):
    """One map of a job file or config file.

    It rejects unknown keys, treats null as "not set", and serializes only what was set.
    """

    model_config = ConfigDict(
        frozen=True, extra="forbid", defer_build=True, hide_input_in_errors=True
    )

    keeps_nulls: ClassVar[bool] = False
    """Whether null is a value of its own, instead of "not set"."""
    has_internal_keys: ClassVar[bool] = False
    """Whether to skip the keys starting with `_` that SkyPilot leaves in files it writes."""

    @classmethod
    def empty(cls) -> Self:
        """The section with no key set. It is shared, as sections are frozen and most are empty."""
        return cast(Self, _empty_section(cls))

    @classmethod
    @cache
    def fields_by_key(cls) -> dict[str, str]:
        """Each key that a file may use, with the field that it sets."""
        fields = cls.model_fields
        return {key: name for name in fields for key in _keys_of(name, fields[name])}

    @classmethod
    def expand_shorthand(cls, data: Any) -> Any:
        """Turn a section's short forms into its map form."""
        return data

    @classmethod
    def extra_value(cls, key: str, value: Any) -> Any:
        """What to validate under a key that is not a field. None skips the key."""
        is_skipped = cls.has_internal_keys and key.startswith("_")
        return None if is_skipped else unknown_key(key, cls.fields_by_key())

    def conflicts(self) -> Iterator[Problem]:
        """The problems between values that are each valid on their own."""
        yield from ()

    def given_keys(self) -> Iterator[str]:
        """The keys that were set, with dots between those of nested sections."""
        for name in sorted(self.model_fields_set):
            value = getattr(self, name)
            inner = list(value.given_keys()) if isinstance(value, Section) else []
            yield from [f"{name}.{key}" for key in inner] or [name]

    def written(self) -> dict[str, Any]:
        """The section as plain data to edit and validate again, secrets included."""
        return self.model_dump(mode="json", context=REVEAL_SECRETS, exclude_unset=True)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, data: Any) -> Any:
        data = cls.expand_shorthand(data)
        if not isinstance(data, Mapping):
            return data
        fields_by_key = cls.fields_by_key()
        checked: dict[str, Any] = {}
        given_as: dict[str, str] = {}
        for key, value in data.items():
            if (name := fields_by_key.get(key)) is None:
                if (extra := cls.extra_value(str(key), value)) is not None:
                    checked[str(key)] = extra
            elif value is not None or cls.keeps_nulls:
                first = given_as.setdefault(name, key)
                checked[key] = value if first == key else InvalidKey(f"repeats {first!r}")
        return checked

    @model_validator(mode="after")
    def _check_conflicts(self) -> Self:
        raise_problems(self.conflicts())
        return self

    @model_serializer(mode="wrap")
    def _only_what_was_set(self, serialize: SerializerFunctionWrapHandler) -> Any:
        fields = type(self).model_fields
        return {
            (name in fields and fields[name].alias) or name: value
            for name, value in serialize(self).items()
            if name in self.model_fields_set
        }


def _keys_of(name: str, field: FieldInfo) -> list[str]:
    if not isinstance(field.validation_alias, AliasChoices):
        return [field.alias or name]
    return [
        str(choice.path[0]) if isinstance(choice, AliasPath) else choice
        for choice in field.validation_alias.choices
    ]
