"""What can go wrong with a request. A refusal is not here: it is an answer."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from wattshed.messages import Decision


class WattshedError(Exception):
    """An error with a stable `code`, and a `message` that names the cause and the fix."""

    default_code = "internal"
    retry = False

    def __init__(self, message: str, code: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.code = code or self.default_code


class InvalidRequest(WattshedError, ValueError):
    """The input is wrong, and sending it again will not help.

    Codes: `invalid`, `conflict`, `not_found`, `in_use`, `too_large`.
    """

    default_code = "invalid"


class Unavailable(WattshedError):
    """The bus or a service gave no answer, or asked for a retry. The outcome may be unknown.

    Codes: `unavailable`, `starting`, `overloaded`, `busy`, `store_full`, `damaged`, `paused`,
    `making_room`.
    """

    default_code = "unavailable"
    retry = True


class LedgerRewound(WattshedError):
    """The cell was restored or wiped, and no longer has what a watcher last saw.

    `known` is that last state. Adopt each of its decisions while the cell is paused.
    """

    default_code = "rewound"

    def __init__(self, message: str, known: "dict[str, Decision]") -> None:
        super().__init__(message)
        self.known = known


class Denied(WattshedError):
    """The bus turned down these credentials, or their use on a subject."""

    default_code = "denied"


def error_for(code: str, message: str, retry: bool) -> WattshedError:
    """The exception for an error reply."""
    if retry:
        return Unavailable(message, code)
    kinds = {kind.default_code: kind for kind in (WattshedError, Denied)}
    return kinds.get(code, InvalidRequest)(message, code)
