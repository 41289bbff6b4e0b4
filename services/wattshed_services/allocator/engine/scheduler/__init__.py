"""Finds room for replicas: filters, scores, and chooses cards, all on a transaction."""
