"""Log JSON lines to standard error, with a rate limit on warnings and errors."""

import logging
from datetime import UTC, datetime

import msgspec

MAX_RECORDS_PER_MINUTE = 6

_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message"}


class JsonLogFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **{name: value for name, value in vars(record).items() if name not in _STANDARD_FIELDS},
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return msgspec.json.encode(line, enc_hook=str).decode()


class RateLimitFilter(logging.Filter):
    """Passes at most `MAX_RECORDS_PER_MINUTE` warnings or errors from each call site.

    The first record of the next minute has the number that were dropped, in `suppressed`.
    """

    def __init__(self) -> None:
        super().__init__()
        # For each (path, line number): the start time of its window, and the record count.
        self._windows: dict[tuple[str, int], tuple[float, int]] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno < logging.WARNING:
            return True
        call_site = (record.pathname, record.lineno)
        window_start, count = self._windows.get(call_site, (record.created, 0))
        if record.created - window_start >= 60:
            if count > MAX_RECORDS_PER_MINUTE:
                record.suppressed = count - MAX_RECORDS_PER_MINUTE
            window_start, count = record.created, 0
        self._windows[call_site] = (window_start, count + 1)
        return count < MAX_RECORDS_PER_MINUTE


def configure_logging(quiet: bool = False) -> None:
    """Never enable DEBUG for a library: kafka-python would log the SASL password."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLogFormatter())
    handler.addFilter(RateLimitFilter())
    logging.basicConfig(handlers=[handler], level=logging.ERROR if quiet else logging.WARNING)
    logging.captureWarnings(True)
    logging.getLogger("kafka").propagate = False  # its failures are raised as BrokerError
    logging.getLogger("mode.timers").setLevel(logging.ERROR)  # it warns of timer drift under load
    if not quiet:
        logging.getLogger("stream_monitor").setLevel(logging.INFO)
        # Faust's services log under the module that subclasses them.
        logging.getLogger("stream_monitor.streaming.faust_adapter").setLevel(logging.WARNING)
