"""Times and spans of time, as people read them."""

from datetime import datetime

from wattshed_services.files.words import word_span

__all__ = ["word_span", "word_time"]


def word_time(time: datetime) -> str:
    return time.astimezone().strftime("%Y-%m-%d %H:%M %Z")
