"""Prints what the client logs in the form of the command's own notes."""

import logging

from jobsctl.cli import display


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        display.remark(record.getMessage())


def print_warnings_as_notes() -> None:
    """Only for as long as logging has no other handler, as it has in the controller."""
    logging.lastResort = _Notes(logging.WARNING)
