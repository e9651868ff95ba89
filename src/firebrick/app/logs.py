"""The log, on standard error: lines for a person, or one JSON object a line for a collector."""

import json
import logging
from datetime import UTC, datetime

from firebrick.model import audit
from firebrick.settings import Settings


class _Formatter(logging.Formatter):
    def __init__(self, worker: int | None) -> None:
        super().__init__()
        self.worker = worker


class _Text(_Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        level = "" if record.levelno == logging.INFO else f"{record.levelname.lower()}: "
        worker = f"[{self.worker}] " if self.worker else ""
        return f"{self.formatTime(record, '%H:%M:%S')} {worker}{level}{record.message}"


class _Json(_Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            **({"worker": self.worker} if self.worker else {}),
            "message": record.getMessage(),
            **getattr(record, "fields", {}),  # given as extra={"fields": {...}}
        }
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(entry, default=str)


def configure(settings: Settings, worker: int | None = None) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Json(worker) if settings.logs_json else _Text(worker))
    logging.basicConfig(
        level=logging.WARNING, handlers=[handler], force=True
    )  # libraries log URLs and headers below it
    logging.getLogger("firebrick").setLevel(settings.log_level.upper())
    if settings.production:
        audit.logger.setLevel(logging.INFO)  # a quieter log must not hide who did what
    logging.captureWarnings(True)
