"""The timer behind `controller run --exit-when-idle`."""

import asyncio
from dataclasses import dataclass

from aiohttp import web
from aiohttp.typedefs import Handler

from jobsctl.controller.components import Components
from jobsctl.lifecycle.model import Step

# Requests for these do not count as activity.
_MONITORING_PATHS = ("/healthz", "/metrics")


@dataclass
class IdleTimer:
    """Tracks when the controller last had an active job or a user's request."""

    components: Components
    _busy_at: float = 0

    def observe(self, step: Step) -> None:
        self._busy_at = step.now

    @web.middleware
    async def record_request(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path not in _MONITORING_PATHS:
            self._busy_at = self.components.clock.now()
        return await handler(request)

    async def wait(self, seconds: float) -> None:
        """Return once the controller has been idle for that many seconds."""
        left = seconds
        while left > 0:
            await asyncio.sleep(left)
            now = self.components.clock.now()
            left = seconds if self.components.registry.active else self._busy_at + seconds - now
