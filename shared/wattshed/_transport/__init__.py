"""How messages travel: the NATS connection, its credentials, typed requests and trace context."""
