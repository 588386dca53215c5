"""The log, which holds no key and no message, and in which no caller can start a line."""

import logging
import time
import traceback
from typing import Any


class _Formatter(logging.Formatter):
    def formatTime(self, record: logging.LogRecord, datefmt: str | None = None) -> str:
        return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(record.created))

    def formatMessage(self, record: logging.LogRecord) -> str:
        line = super().formatMessage(record)
        return "".join(each if each.isprintable() else repr(each)[1:-1] for each in line)

    def formatException(self, ei: Any) -> str:
        """Where and of what type, without the exception's own text, which can quote a message."""
        kind, _, where = ei
        return f"{''.join(traceback.format_tb(where))}  {kind.__name__}"


def start() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(handlers=[handler])
    logging.getLogger("urllib3").setLevel(logging.ERROR)  # it logs URLs, which can be secret
    logging.getLogger("handoff").setLevel(logging.INFO)
