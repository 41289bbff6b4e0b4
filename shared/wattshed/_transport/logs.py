"""The library's logger, which follows the setup of the program that it runs in."""

import logging

import structlog
from structlog.typing import FilteringBoundLogger


def guest_logger(name: str) -> FilteringBoundLogger:
    """structlog if the program has set it up, and else `logging`.

    Without a setup structlog would print on the program's standard output.
    """

    if structlog.is_configured():
        logger: FilteringBoundLogger = structlog.get_logger(name)
    else:
        plain = structlog.processors.KeyValueRenderer(key_order=["event"])
        logger = structlog.wrap_logger(logging.getLogger(name), [plain])
    return logger
