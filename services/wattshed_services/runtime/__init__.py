"""What every service runs on: its process, logs, health, metrics and exporters."""
