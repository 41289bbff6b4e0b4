"""What is derived from the model for deciding, and the transaction that is laid over it."""
