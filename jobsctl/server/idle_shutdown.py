"""Notices when a controller has had neither a job nor a user for a while."""

import asyncio
from dataclasses import dataclass

from aiohttp import web
from aiohttp.typedefs import Handler

from jobsctl.controller.components import Components
from jobsctl.lifecycle.step import Step

# What monitors ask for all day.
_NOT_USE = ("/healthz", "/metrics")


@dataclass
class Idleness:
    components: Components
    _busy_at: float = 0

    def observe(self, step: Step) -> None:
        self._busy_at = step.now

    @web.middleware
    async def notice(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path not in _NOT_USE:
            self._busy_at = self.components.clock.now()
        return await handler(request)

    async def wait(self, seconds: float) -> None:
        left = seconds
        while left > 0:
            await asyncio.sleep(left)
            now = self.components.clock.now()
            left = seconds if self.components.registry.active else self._busy_at + seconds - now
