"""A policy class that hangs."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from jobsctl import JobsctlError
from jobsctl.controller.admission import admin_policy
from jobsctl.spec import TaskSpec

RELEASE = threading.Event()


class Hangs:
    def validate_and_mutate(self, request):
        RELEASE.wait(30)
        return request


async def test_a_policy_that_hangs_times_out_and_holds_no_shared_thread(monkeypatch):
    monkeypatch.setattr(admin_policy, "_TIMEOUT_SECONDS", 0.2)
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
    try:
        for _ in range(6):
            with pytest.raises(JobsctlError, match="The admin policy failed"):
                await admin_policy.apply_policy(f"{__name__}:Hangs", TaskSpec(run="x"), "me", False)
        assert await asyncio.wait_for(asyncio.to_thread(lambda: "free"), 5) == "free"
    finally:
        RELEASE.set()
