"""The field types of `envs` and `secrets`, and the substitution of `$NAME`."""

import re
from collections.abc import Container, Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, SecretStr, WithJsonSchema

from jobsctl.spec.base.field_types import VARIABLE_REFERENCE, Secret, Text, as_text, require
from jobsctl.spec.yaml.values import Unquoted, with_yaml_types

NAME_RULE = "a variable's name has letters, digits and '_', and does not start with a digit"
SUBSTITUTED_KEYS = ("workdir", "file_mounts", "volumes", "service")
REGISTRY_LOGIN = frozenset(f"SKYPILOT_DOCKER_{part}" for part in ("USERNAME", "PASSWORD", "SERVER"))

_SECRET_REFERENCE = re.compile(r"^(secrets: *)?((personal|workspace|global)\.)?")
_CREDENTIAL_NAME = re.compile(
    r"(TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CONNECTION_STRING|WEBHOOK(_URL)?|(^|_)(PAT|AUTH|PASS)|_PWD"
    r"|(API|ACCESS|ACCOUNT|APP|AUTH|ENCRYPTION|LICENSE|PRIVATE|SECRET|SIGNING|STORAGE"
    r"|ANTHROPIC|HF|KAGGLE|OPENAI|WANDB)_?KEY)(_?\d*|_ID)$",
    re.IGNORECASE,
)
# A tokenizer's tokens are in every line of some logs, which masking them would ruin.
_TOKENIZER_NAME = re.compile(
    r"(^|_)(BOS|EOS|EOT|PAD|UNK|SEP|CLS|MASK|START|STOP|END|SPECIAL|MAX|MIN|PER|NEXT)_TOKEN"
    r"|(FORWARD|BACKWARD|FIRST|SECOND|SINGLE|TWO|MULTI)_PASS",
    re.IGNORECASE,
)
# A switch, a count, or a token such as <image> or [MASK].
_SETTING = re.compile(r"true|false|yes|no|on|off|none|\d{1,3}|<.*>|\[.*\]", re.IGNORECASE)
_URL_WITH_PASSWORD = re.compile(r"[a-z][a-z0-9+.-]{0,30}://[^\s/:@]*:[^\s/@]+@")


def is_credential(name: str, value: str | None) -> bool:
    """Whether a variable under `envs` is to be kept like a secret."""
    if not value or _SETTING.fullmatch(value):
        return bool(value) and name in REGISTRY_LOGIN
    is_named_so = _CREDENTIAL_NAME.search(name) and not _TOKENIZER_NAME.search(name)
    return bool(is_named_so or name in REGISTRY_LOGIN or _URL_WITH_PASSWORD.match(value))


def is_variable_name(name: str) -> bool:
    return name.isascii() and name.isidentifier()


def substitute(data: Any, values: Mapping[str, str], not_in_urls: Container[str] = ()) -> Any:
    """Replace the known `$NAME` and `${NAME}` in all keys and values, in one pass."""

    def inner(item: Any) -> Any:
        return substitute(item, values, not_in_urls)

    if isinstance(data, str):
        if not_in_urls and "://" in data:
            values = {name: value for name, value in values.items() if name not in not_in_urls}
        return VARIABLE_REFERENCE.sub(lambda use: values.get(use[1] or use[2], use[0]), data)
    if isinstance(data, dict):
        return {inner(key): inner(item) for key, item in data.items()}
    if isinstance(data, list):
        return list(map(inner, data))
    return data


def _as_typed(value: Any) -> Any:
    if isinstance(value, Unquoted) and isinstance(value.value, bool):
        return str(value.value)
    if isinstance(value, dict | list | tuple):
        return getattr(value, "flow_text", None) or str(with_yaml_types(value))
    return value if isinstance(value, SecretStr) else as_text(value)


def _secrets_by_name(secrets: Any) -> Any:
    if isinstance(secrets, list | tuple):
        secrets = dict.fromkeys(_reference_text(item) for item in secrets)
    if not isinstance(secrets, Mapping):
        return secrets
    by_name = {_SECRET_REFERENCE.sub("", str(key)): value for key, value in secrets.items()}
    for position, name in enumerate(by_name, start=1):
        # The name is not quoted: in a typo like TOKEN=abc it holds the value.
        if not is_variable_name(name):
            raise ValueError(f"entry {position} is not `NAME: value`; {NAME_RULE}")
    return by_name


def _reference_text(item: Any) -> str:
    if isinstance(item, Mapping) and list(item) == ["secrets"]:
        item = item["secrets"]
    return as_text(item)


_ANYTHING = WithJsonSchema({})
Envs = dict[
    Annotated[Text, require(is_variable_name, NAME_RULE)],
    Annotated[str, BeforeValidator(_as_typed), _ANYTHING] | None,
]
Secrets = Annotated[
    dict[str, Annotated[Secret, BeforeValidator(_as_typed)] | None],
    BeforeValidator(_secrets_by_name),
    WithJsonSchema({"type": ["object", "array"]}),
]
