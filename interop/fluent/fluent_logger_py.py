"""Usage: fluent_logger_py.py PORT

Sends a record in each way that fluent-logger has. It knows only Message mode, and neither
acknowledgements nor keys.
"""

import logging
import sys

from fluent import asyncsender, handler, sender

address = {"host": "127.0.0.1", "port": int(sys.argv[1])}

for number, (module, is_precise) in enumerate([(sender, False), (sender, True), (asyncsender, True)]):
    with module.FluentSender("logs", nanosecond_precision=is_precise, **address) as client:
        time = 1_700_000_000.5 if is_precise else 1_700_000_000
        assert client.emit_with_time("python", time, {"n": number, "text": "héllo 🎺"})

with handler.FluentHandler("logs.python", **address) as log_handler:
    log_handler.setFormatter(handler.FluentRecordFormatter({"level": "%(levelname)s"}))
    log_handler.handle(logging.makeLogRecord({"msg": {"n": 3}, "levelname": "ERROR", "created": 7}))
