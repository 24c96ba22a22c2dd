"""An `exec` that is open while the controller is disconnected."""

import socket

import pytest

from jobsctl.home import socket_address
from jobsctl.protocol import messages
from jobsctl.protocol.channels import EXEC_CHANNEL, Kind, read_frame
from jobsctl.protocol.messages import Hello
from jobsctl.protocol.node_layout import SOCKET
from tests.agent import test_alone
from tests.agent.test_alone import last_report, running

pytestmark = pytest.mark.slow
node = test_alone.node


@pytest.mark.parametrize("counts", [True, False])
async def test_an_open_shell_counts_as_activity_if_autostop_says_so(node, counts):
    opening = {"command": f"echo in; sleep {1 if counts else 600}; echo still", "terminal": None}
    with socket.socket(socket.AF_UNIX) as shell, shell.makefile("rb") as frames:
        with running(node, "true", shells_are_activity=counts) as (_, reports):
            next(report for report in reports if report.end_reason)
            with socket_address(node.directory / SOCKET) as address:
                shell.connect(address)
            shell.sendall(messages.encode(Hello(messages.VERSION, "token", EXEC_CHANNEL, opening)))
            assert read_frame(frames) == (Kind.OUTPUT, b"in\n")
        if counts:
            assert b"still\n" in frames.read()
        else:
            await last_report(node)
    assert (await last_report(node)).exit_code == 0
