"""Reading what users write: requests as JSON or plain dicts, and the text of a file."""
