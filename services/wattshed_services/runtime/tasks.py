"""Runs tasks together, and stops them."""

import asyncio
from collections.abc import Coroutine, Iterable
from typing import Any, TypeVar

T = TypeVar("T")


async def stop(*tasks: asyncio.Task[Any]) -> None:
    """Cancel tasks and wait for them to end, even if the caller is cancelled meanwhile."""
    interruption = None
    # Before Python 3.12, wait_for can swallow a cancellation; so we insist.
    while running := [task for task in tasks if task.cancel()]:
        try:
            await asyncio.wait(running, timeout=2)
        except asyncio.CancelledError as error:
            interruption = error
    if interruption:
        raise interruption


async def together(jobs: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """As `asyncio.gather`, but no job outlives a failure or a cancellation of the call."""
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        return await asyncio.gather(*tasks)
    finally:
        await stop(*tasks)


async def race(*jobs: Coroutine[Any, Any, T]) -> T:
    """Run jobs until the first ends, stop the rest, and return or raise what the first did."""
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        await stop(*tasks)
    results = [task.result() for task in done]  # of several that ended together, any may raise
    return results[0]
