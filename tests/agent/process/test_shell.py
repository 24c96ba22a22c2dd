"""The job's shell is a script's, with what SkyPilot's users expect of it."""

import pytest

from jobsctl import Status

DEBIAN_BASHRC = "echo 'case $- in *i*) ;; *) return;; esac' >~/.bashrc"
SEGFAULT = "python3 -c 'import ctypes; ctypes.string_at(0)'"


async def test_a_script_can_source_what_it_added_to_bashrc(shared):
    script = f"""{DEBIAN_BASHRC}; echo 'export TOOL=found; alias hi="echo hi"' >>~/.bashrc
        source ~/.bashrc
        hi $TOOL $LINENO"""
    assert (await shared.run(script))[1] == ["hi found 3"]


async def test_a_pipeline_leaves_the_shells_variables_and_trace_alone(shared):
    script = """true | false; echo $? ${PIPESTATUS[*]}
        echo last >/dev/null; echo $_
        set -eux; echo a | cat >/dev/null"""
    result, lines = await shared.run(script)
    assert result.status is Status.SUCCEEDED
    assert (lines[:2], sorted(lines[2:])) == (["1 0 1", "last"], ["+ cat", "+ echo a"])


@pytest.mark.parametrize(
    "script",
    [
        f"{SEGFAULT} | tee out",
        f"{SEGFAULT} | tee out; echo done",
        f'echo "{SEGFAULT}; echo done" >inner.sh; bash inner.sh',
        f"exec {SEGFAULT}",
    ],
    ids=["last pipeline", "pipeline", "inner script", "the script itself"],
)
async def test_a_crash_is_named_wherever_it_happens(shared, script):
    result, lines = await shared.run(f"ulimit -c 0; {script}")
    assert lines[-1] == "jobsctl: a command crashed: segmentation fault, SIGSEGV"
    assert "segmentation fault" in result.attempts[0].reason
