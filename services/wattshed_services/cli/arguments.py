"""Words on a command line that need reading. The console's forms read them the same way."""

from wattshed_services.files.words import read_pairs, read_time

__all__ = ["read_pairs", "read_time"]
