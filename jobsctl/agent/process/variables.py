"""How a job's variables and secrets get into its shell."""

from __future__ import annotations

import os
import re

_CARRIED = "JOBSCTL_CARRIED_"
_REFERENCE = re.compile(r"\$([A-Za-z_]\w*|\{[A-Za-z_]\w*\})", re.ASCII)
# What people write for a variable that may be unset: ${X:-}, ${X:+:$X} and ${X:+$X:}.
_GUARDED = re.compile(r"\$\{(\w+)(?::?-|:\+(:?)\$(?:\1|\{\1\})(:?))\}")


def exports(variables: dict[str, str], secrets: dict[str, str]) -> tuple[str, dict[str, str]]:
    """The commands that set them, and the environment that carries the values to those commands.

    A value is taken literally, unless it is a variable's and names it, as in `PATH: ~/bin:$PATH`.
    Then the variables in it are filled in from the node's, after all the others have been set.
    """
    plain, extended, carried = "", "", {}
    for name, value in {**variables, **secrets}.items():
        texts, references = _split(value)
        if name in secrets or name not in references:
            carried[_CARRIED + name] = value
            plain += f'export {name}="${_CARRIED}{name}"; unset {_CARRIED}{name}\n'
            continue
        parts = {f"{_CARRIED}{index}_{name}": text for index, text in enumerate(texts)}
        carried.update(parts)
        after = [*(f"${{{reference}-}}" for reference in references), ""]
        joined = "".join(f"${{{part}}}{rest}" for part, rest in zip(parts, after))
        extended += f'export {name}="{joined}"; unset {" ".join(parts)}\n'
    return plain + extended, carried


def completed(variables: dict[str, str]) -> dict[str, str]:
    """The values for a process that starts without a shell, filled in from the agent's own."""
    result = dict(variables)
    for name, value in variables.items():
        texts, references = _split(value)
        if name in references:
            known = {**os.environ, **variables, name: os.environ.get(name, "")}
            after = [*(known.get(reference, "") for reference in references), ""]
            result[name] = "".join(text + rest for text, rest in zip(texts, after))
    return result


def _split(value: str) -> tuple[list[str], list[str]]:
    """The literal texts of a value, and the names of the variables between them."""
    value = _GUARDED.sub(r"\2${\1}\3", re.sub(r"(^|:)~(?=/)", r"\1${HOME}", value))
    pieces = _REFERENCE.split(value)
    return pieces[::2], [piece.strip("{}") for piece in pieces[1::2]]
