"""The agent's file helpers and its polling loop."""

import pytest

from jobsctl.agent.files import atomic_write, list_directory
from jobsctl.agent.process.processes import wait_until


@pytest.mark.parametrize("in_store", [False, True])
def test_a_file_is_replaced_only_once_it_is_whole(tmp_path, in_store):
    path = tmp_path / "file"
    path.write_bytes(b"old")

    def pieces():
        yield b"ne"
        assert path.read_bytes() == b"old"
        yield b"w"

    atomic_write(str(path), pieces(), in_store=in_store)
    assert (path.read_bytes(), list_directory(str(tmp_path))) == (b"new", ["file"])


def test_a_missing_directory_is_empty(tmp_path):
    assert list_directory(str(tmp_path / "missing")) == []


def test_a_condition_is_polled_at_least_once_and_until_the_timeout():
    assert wait_until(lambda: True, 0)
    assert wait_until(iter([False, False, True]).__next__, 60, 0)
    assert not wait_until(lambda: False, 0.01)
