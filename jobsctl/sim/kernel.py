"""Virtual time. Each simulated process is an event loop, which can be killed or put to sleep."""

import asyncio
import contextvars
import heapq
import itertools
import math
from collections import deque
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from jobsctl.aio import retry

T = TypeVar("T")

# Time passes with every step, so that a busy loop cannot stop the clock.
_STEP_SECONDS = 1e-6


class Kernel:
    """The scheduler of simulated processes. It runs them in one thread, in a fixed order."""

    def __init__(self, seed: int = 0) -> None:
        retry.jitter.seed(seed)  # so that retries come at the same moments in every run
        self.now = 0.0
        self.processes: list[Process] = []  # those that are alive and awake
        self.created: list[Process] = []
        self.errors: list[dict[str, Any]] = []  # that asyncio would have logged
        self.world = Process(self)  # runs everything but the controller

    def run(self, main: Coroutine[Any, Any, T]) -> T:
        """Run `main` in the process `world`. Not to be called from a running event loop."""
        task: asyncio.Task[T] = self.world.create_task(main)
        try:
            while not task.done():
                self._step()
            return task.result()
        finally:
            for process in reversed(self.created):
                process.reap()

    def _step(self) -> None:
        wakes_at = min(process.wakes_at() for process in self.processes)
        if wakes_at == math.inf:
            raise RuntimeError("Every process waits for another.")
        self.now = max(self.now, wakes_at) + _STEP_SECONDS
        for process in tuple(self.processes):
            process.run_ready()


class Process(asyncio.BaseEventLoop):
    """A simulated process: an event loop in virtual time, with neither threads nor real I/O."""

    def __init__(self, kernel: Kernel) -> None:
        super().__init__()
        self.is_running_now = True
        self._kernel = kernel
        self._slept = 0.0
        self._soon: deque[asyncio.Handle] = deque()
        self._timers: list[tuple[float, int, asyncio.TimerHandle]] = []
        self._arrivals = itertools.count()
        self._tasks: dict[asyncio.Task[Any], None] = {}
        self.set_exception_handler(lambda _, error: kernel.errors.append(error))
        kernel.processes.append(self)
        kernel.created.append(self)

    def kill(self) -> None:
        """Kill it as `kill -9` does: nothing more of it runs, not even a `finally`."""
        self.is_running_now = False
        self._kernel.processes.remove(self)

    async def suspend(self, seconds: float) -> None:
        """Suspend it as a laptop sleeps, with its clock stopped. Call it from another process."""
        self.kill()
        await asyncio.sleep(seconds)
        self._slept += seconds
        self.is_running_now = True
        self._kernel.processes.append(self)

    def wakes_at(self) -> float:
        if self._soon:
            return 0
        while self._timers and self._timers[0][2].cancelled():
            heapq.heappop(self._timers)
        return self._timers[0][0] + self._slept if self._timers else math.inf

    def run_ready(self) -> None:
        while self._timers and self._timers[0][0] <= self.time():
            self._soon.append(heapq.heappop(self._timers)[2])
        if not self._soon:
            return
        asyncio._set_running_loop(self)
        try:
            for _ in range(len(self._soon)):
                if self.is_running_now and not (handle := self._soon.popleft()).cancelled():
                    handle._run()
        finally:
            asyncio._set_running_loop(None)

    def reap(self) -> None:
        """Cancel what is left after the simulation, so that no pending task is destroyed."""
        self.set_exception_handler(lambda _, error: None)
        self.is_running_now = True
        while self._tasks:
            for task in self._tasks:
                task.cancel()
            self.run_ready()
        self.close()

    def time(self) -> float:
        return self._kernel.now - self._slept

    def call_soon(  # type: ignore[override]
        self, callback: Callable[..., Any], *args: Any, context: contextvars.Context | None = None
    ) -> asyncio.Handle:
        self._soon.append(handle := asyncio.Handle(callback, args, self, context))
        return handle

    def call_at(  # type: ignore[override]
        self,
        when: float,
        callback: Callable[..., Any],
        *args: Any,
        context: contextvars.Context | None = None,
    ) -> asyncio.TimerHandle:
        handle = asyncio.TimerHandle(when, callback, args, self, context)
        if when < math.inf:
            heapq.heappush(self._timers, (when, next(self._arrivals), handle))
        return handle

    def create_task(self, coro: Any, **options: Any) -> asyncio.Task[Any]:
        task = super().create_task(coro, **options)
        self._tasks[task] = None
        task.add_done_callback(self._tasks.pop)
        return task

    def run_in_executor(  # type: ignore[override]
        self, executor: Any, func: Callable[..., T], *args: Any
    ) -> asyncio.Future[T]:
        result: asyncio.Future[T] = self.create_future()
        self.call_soon(self.execute, result, func, args)
        return result

    def execute(self, result: asyncio.Future[T], func: Callable[..., T], args: Any) -> None:
        """Run a function that a real loop would run in a thread."""
        try:
            value = func(*args)
        except Exception as error:
            if not result.cancelled():
                result.set_exception(error)
        else:
            if not result.cancelled():
                result.set_result(value)
