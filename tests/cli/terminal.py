"""Runs the installed command on a terminal."""

import os
import signal
import subprocess
import termios
from contextlib import asynccontextmanager, suppress

from tests.harness import COMMAND, until


def restore_sigint():
    """Restore the default for SIGINT, which a shell's background commands ignore."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


class Screen:
    """The text that a pseudo-terminal has shown so far."""

    def __init__(self, fd):
        self.fd, self.text = fd, ""

    async def expect(self, text, after=""):
        def is_shown():
            with suppress(BlockingIOError):
                self.text += os.read(self.fd, 4096).decode(errors="replace")
            return text in self.text

        os.write(self.fd, after.encode())
        await until(is_shown)


@asynccontextmanager
async def on_terminal(installation, *arguments):
    """The command must leave the terminal as it found it."""
    ours, theirs = os.openpty()
    termios.tcsetwinsize(ours, (24, 80))
    os.set_blocking(ours, False)
    settings = termios.tcgetattr(theirs)
    environment = {**os.environ, "JOBSCTL_HOME": str(installation.home.path)}
    ends = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    command = [COMMAND, *map(str, arguments)]
    with subprocess.Popen(command, env=environment, preexec_fn=restore_sigint, **ends) as process:
        try:
            yield process, Screen(ours)
            assert termios.tcgetattr(theirs) == settings
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)
