"""Carries a call of on_host.py to a host, as a program that needs no file there."""

import json
import re
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from typing import Any

COMMAND = "python3 -I -S -"

_ANSWER = "jobsctl answers: "  # the user's shell may print things of its own
_OWN_IMPORT = re.compile(r"^from (jobsctl[\w.]*)\.(\w+) import", re.MULTILINE)
_PROGRAM = """\
import json, sys, types
if sys.platform != "linux" or sys.version_info < (3, 8):
    sys.exit("jobsctl needs Linux, and Python 3.8 or later")
sources, function, arguments = json.loads({request!r})
for name, source in sources.items():
    module = sys.modules[name] = types.ModuleType(name)
    exec(source, vars(module))
try:
    print({answer!r} + json.dumps(getattr(module, function)(*arguments)))
except OSError as error:
    sys.exit(str(error))
"""


def ask(function: str, arguments: Sequence[object]) -> bytes:
    """The input for COMMAND."""
    request = json.dumps([_sources("jobsctl.providers.ssh", "on_host"), function, arguments])
    return _PROGRAM.format(request=request, answer=_ANSWER).encode()


def answer(output: bytes) -> Any:
    _, found, text = output.decode(errors="replace").rpartition(_ANSWER)
    if not found:
        raise OSError("its login does not run the command that it is given")
    return json.loads(text.partition("\n")[0])


@cache
def _sources(package: str, module: str) -> dict[str, str]:
    """The module comes last, after those of ours that it needs."""
    source = (files(package) / f"{module}.py").read_text("utf-8")
    needed: dict[str, str] = {}
    for other_package, name in _OWN_IMPORT.findall(source):
        needed |= _sources(other_package, name)
    return needed | {f"{package}.{module}": source}
