"""Durable state: a fenced journal, its JetStream store, and what facility keeps in one."""
