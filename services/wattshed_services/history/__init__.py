"""The history service: it indexes the history's streams in SQLite, and answers from that."""
