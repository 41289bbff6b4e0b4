"""Loads each kind of file that users write."""

import contextlib
import gc
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from wattshed._input.strict import FieldError, convert, convert_in_one_pass, item_name
from wattshed._input.text import read_text
from wattshed.errors import InvalidRequest
from wattshed.messages import Facility
from wattshed_services.files.cluster import Cluster
from wattshed_services.files.documents import document_of, read_document
from wattshed_services.files.lines import where

T = TypeVar("T")


def load(path: Path, kind: type[T]) -> T:
    text = read_text(path)
    with collector_paused():
        try:
            return convert_in_one_pass(document_of(path, text), kind)
        except FieldError as error:
            raise InvalidRequest(f"{where(path, text, error.keys)}: {error}") from None


def load_each(path: Path, kind: type[T], read: Callable[[object], T] | None = None) -> list[T]:
    """A file of one item or a list of them, such as workloads. `read` converts an item."""
    with collector_paused():
        data = read_document(path)
        if not isinstance(data, list):
            if read is None:
                return [convert(data, kind, str(path))]
            data = [data]
        items = []
        for number, item in enumerate(data, 1):
            try:
                items.append(read(item) if read else convert(item, kind))
            except InvalidRequest as error:
                raise InvalidRequest(f"{path}: {_which(number, item)}: {error}") from None
        return items


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Loading makes no cycles, and looking for them in a large file takes a third of the time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _which(number: int, item: object) -> str:
    name = item_name(item)
    return f"item {number} ({name})" if name else f"item {number}"


def load_facility(path: Path) -> Facility:
    """The `facility:` block of a file, which may be a whole cluster file."""
    facility = load(path, Cluster).facility
    if facility is None:
        raise InvalidRequest(f"{path}: has no facility block; put the settings under facility:")
    return facility
