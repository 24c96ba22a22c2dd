"""Fixtures that write, read and load job files."""

from pathlib import Path
from textwrap import dedent

import pytest

from jobsctl.errors import InvalidInputError
from jobsctl.spec import Overrides, load_job, read_job


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a file in a scratch folder, which is also the shell's directory."""
    monkeypatch.chdir(tmp_path)

    def write(content, name="job.yaml"):
        path = Path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else dedent(content).encode())
        return path

    return write


@pytest.fixture
def read(write):
    return lambda content: read_job(write(content))


@pytest.fixture
def load(write):
    return lambda content, **flags: load_job(write(content), Overrides(**flags), Path("home"))


@pytest.fixture
def refusal():
    """The message with which a call is refused."""

    def refusal(function, *arguments, **keywords):
        with pytest.raises(InvalidInputError) as caught:
            function(*arguments, **keywords)
        return str(caught.value)

    return refusal
