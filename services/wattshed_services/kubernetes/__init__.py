"""The Kubernetes front end. Its modules need the extra `kubernetes`, but for `settings`."""
