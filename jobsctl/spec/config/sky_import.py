"""Imports the supported settings from SkyPilot's own config file."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from jobsctl.spec.base.errors import Problem
from jobsctl.spec.base.section import Section
from jobsctl.spec.config import installation
from jobsctl.spec.config.layering import layer, nested
from jobsctl.spec.config.model import Config
from jobsctl.spec.yaml.reader import read_yaml
from jobsctl.spec.yaml.writer import write_yaml


def import_sky_config(source: Path, keep: Callable[[str], bool]) -> tuple[str, list[str]]:
    """Return the YAML of the valid settings that have an effect, and the keys left out.

    `keep` says whether a key that jobs carry has an effect.
    """
    file = read_yaml(source)
    if file.problems:
        raise file.error()
    kept: dict[str, Any] = {}
    left_out = []
    for document in file.documents:
        if not isinstance(document, dict):
            raise file.error([file.locate(Problem((), "expected a map of settings"), document)])
        for path, value in _single_settings(document, Config.empty()):
            try:
                setting = Config.model_validate(nested(path, value))
            except ValidationError:
                setting = None
            if setting and _is_worth_importing(setting, keep):
                kept = layer(kept, setting.written())
            else:
                left_out.append(".".join(path))
    return write_yaml([kept] if kept else []), left_out


def _is_worth_importing(setting: Config, keep: Callable[[str], bool]) -> bool:
    if "api_server" in setting.model_fields_set:  # it names SkyPilot's own server
        return False
    if keys := installation.installation_keys(setting):
        return any(key in installation.SUPPORTED_KEYS for key in keys)
    return bool(setting.admin_policy) or all(map(keep, setting.settings()))


def _single_settings(data: dict[str, Any], defaults: Section) -> Iterator[tuple[list[str], Any]]:
    for key, value in data.items():
        section = dict(defaults).get(defaults.fields_by_key().get(key, key))
        if isinstance(section, Section) and isinstance(value, dict) and key != "resources":
            yield from (([key, *path], item) for path, item in _single_settings(value, section))
        else:
            yield [key], value
