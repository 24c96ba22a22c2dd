"""The format of the controller's own log: JSON lines, or plain text on a terminal."""

import json
import logging
import sys
from datetime import UTC, datetime

from jobsctl.events import StatusChanged
from jobsctl.lifecycle.model import Step

log = logging.getLogger(__name__)


class _JsonFormatter(logging.Formatter):
    """Formats a record as one JSON object, with any `fields` from its `extra`."""

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        return json.dumps(entry)


def start_logging() -> None:
    handler = logging.StreamHandler()
    plain = logging.Formatter("%(asctime)s %(levelname)s %(message)s")
    handler.setFormatter(plain if sys.stderr.isatty() else _JsonFormatter())
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    logging.getLogger("asyncssh").setLevel(logging.WARNING)  # or it logs every connection


def log_status(step: Step) -> None:
    """Log each change of a job's status."""
    for event in step.events:
        if isinstance(event, StatusChanged):
            fields = {"job": step.job.id, "user": step.job.request.user, "status": event.status}
            log.info("Job %d is %s", step.job.id, event.status, extra={"fields": fields})
