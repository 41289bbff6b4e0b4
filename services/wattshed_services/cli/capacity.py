"""`wattshed capacity`."""


def capacity() -> None:
    raise NotImplementedError
