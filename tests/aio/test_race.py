"""`race`, which ends the controller's process and each `exec` session."""

import asyncio

import pytest

from jobsctl.aio.parallel import race


async def test_the_first_to_return_cancels_the_others():
    cancelled = asyncio.Event()

    async def forever():
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    await race(forever, lambda: asyncio.sleep(0.01))
    assert cancelled.is_set()


async def test_an_error_is_raised_as_itself():
    async def fail():
        raise EOFError

    with pytest.raises(EOFError):
        await race(asyncio.Event().wait, fail)
