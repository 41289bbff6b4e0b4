"""Reads the YAML, JSON and TOML files that users write, as they are really saved."""
