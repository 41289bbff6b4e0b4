"""What a leader writes into the history: events, who holds what, and power over time."""
