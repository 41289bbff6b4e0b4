"""Requests that the engine has begun and not finished, and the retries that arrive meanwhile."""

from wattshed import subjects
from wattshed_services.allocator.engine.io import Request
from wattshed_services.allocator.work import Work

_MAY_BE_LONG = {
    subjects.PLACE,
    subjects.DRY_RUN,
    subjects.SCALE,
    subjects.TRY_UPDATE,
    subjects.PREVIEW,
    subjects.PREVIEW_CAP,
    subjects.CAPACITY,
    subjects.EXPLAIN,
    subjects.QUEUE,
    subjects.WORKLOADS,
}


class UnderWay:
    """A long request is safe to repeat, so a copy of it shares its answer and is not worked out.

    That is no stale answer: replies leave in order, so whatever was acknowledged before the copy
    came was decided before the first was finished. Only a listing of the line may lack one that
    joined it meanwhile.
    """

    def __init__(self) -> None:
        self._unfinished: dict[Request, list[Work]] = {}
        self._unstored: list[Work] = []

    def __len__(self) -> int:
        return sum(map(len, self._unfinished.values()))

    def begin(self, request: Request, work: Work) -> None:
        self._unfinished[request] = [work]

    def finish(self, request: Request) -> list[Work]:
        """The work of a request that is now answered, and then its copies."""
        works = self._unfinished.pop(request)
        self._unstored = [*(work for work in self._unstored if not work.stored), works[0]]
        return works

    def join(self, retry: Work) -> bool:
        """Whether it is a copy. If the first is answered already, it now has that reply."""
        if retry.route not in _MAY_BE_LONG:
            return False
        for works in self._unfinished.values():
            if _is_copy(retry, works[0]):
                works.append(retry)
                retry.is_copy = True
                return True
        for first in self._unstored:
            if not first.stored and _is_copy(retry, first):
                retry.reply, retry.is_copy = first.reply, True
                return True
        return False

    def oldest(self) -> Work | None:
        return next((works[0] for works in self._unfinished.values()), None)


def _is_copy(retry: Work, first: Work) -> bool:
    return retry.route is first.route and bool(retry.message == first.message)
