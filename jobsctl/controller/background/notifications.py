"""Sends status changes and missed deadlines to webhooks. The stored events are the queue."""

import asyncio
import hashlib
import html
import logging
from collections import Counter
from contextlib import suppress
from functools import partial
from typing import Any

import aiohttp

from jobsctl.aio.pubsub import Broadcaster
from jobsctl.aio.retry import Backoff
from jobsctl.aio.tasks import Supervisor
from jobsctl.controller.components import Components
from jobsctl.errors import JobsctlError
from jobsctl.events import DeadlineMissed, StatusChanged
from jobsctl.lifecycle.model import Step
from jobsctl.lifecycle.reasons import job_reason
from jobsctl.spec.config.model import Webhook
from jobsctl.state import notifications as queries

log = logging.getLogger(__name__)

_GIVE_UP_SECONDS = 24 * 3600
_MAX_BACKOFF_SECONDS = 300
_TIMEOUT = aiohttp.ClientTimeout(total=15)


class Notifier:
    """The sender of notifications. Each webhook has its own task, so a slow one blocks no other."""

    def __init__(self, components: Components) -> None:
        self.outcomes = Counter[str]()
        self._components = components
        self._database = components.database
        self._broadcaster = Broadcaster[None]()
        self._senders: dict[Webhook, asyncio.Task[None]] = {}

    def observe(self, step: Step) -> None:
        if any(isinstance(event, StatusChanged | DeadlineMissed) for event in step.events):
            self._broadcaster.publish(None, None)

    async def run(self) -> None:
        tasks = Supervisor()
        try:
            with self._broadcaster.subscribe(None) as changes:
                while True:
                    with suppress(JobsctlError):  # a config that is being edited, or a full disk
                        await self._follow_config(tasks)
                    await changes.wait()
        finally:
            self._senders.clear()
            await tasks.close()

    async def _follow_config(self, tasks: Supervisor) -> None:
        wanted = set(self._components.config().notifications)
        if wanted != self._senders.keys():
            edited_at = self._components.home.config.stat().st_mtime if wanted else 0
            digests = [_digest(webhook) for webhook in wanted]
            await self._database.write(queries.keep_only, digests, edited_at)
            for webhook in self._senders.keys() - wanted:
                self._senders.pop(webhook).cancel()
            for webhook in wanted - self._senders.keys():
                self._senders[webhook] = tasks.supervise("A webhook", partial(self._send, webhook))

    async def _send(self, webhook: Webhook) -> None:
        with self._broadcaster.subscribe(None) as changes:
            while True:
                if not await self._send_page(webhook):
                    await changes.wait()

    async def _send_page(self, webhook: Webhook) -> bool:
        """Send the next page of events. Return False if there were none."""
        digest = _digest(webhook)
        page = await self._database.read_in_order(queries.undelivered, digest)
        for item in page:
            if is_wanted := _wants(webhook, item):
                await self._deliver(webhook, item)
            if is_wanted or item is page[-1]:
                await self._database.write(queries.mark_delivered, digest, item.id)
        return bool(page)

    async def _deliver(self, webhook: Webhook, item: queries.Notification) -> None:
        body, backoff = await self._body(webhook, item), Backoff(1, _MAX_BACKOFF_SECONDS)
        while failure := await _post(webhook, body):
            why, is_transient = failure
            will_retry = is_transient and self._components.clock.now() - item.at < _GIVE_UP_SECONDS
            self.outcomes["retried" if will_retry else "dropped"] += 1
            action = "will be sent again" if will_retry else "is dropped"
            log.warning("A notification of job %d %s: %s", item.job, action, why)
            if not will_retry:
                return
            await backoff.sleep()
        self.outcomes["sent"] += 1

    async def _body(self, webhook: Webhook, item: queries.Notification) -> dict[str, Any]:
        reason = None
        # Read from the database, which has the event a moment before the registry has its job.
        for job in await self._components.registry.repository.some([item.job]):
            reason = job_reason(job) if job.status == item.status else None
        if webhook.format == "json":
            return {
                "id": item.id,
                "event": "status_changed" if item.status else "deadline_missed",
                "at": item.at,
                "status": item.status,
                "reason": reason,
                "job": {"id": item.job, "name": item.name, "user": item.user},
            }
        what = f"is {item.status}" if item.status else "has missed its deadline"
        text = f"Job {item.job} ({item.name}) of {item.user} {what}"
        text += f": {reason}" if reason else ""
        # Slack reads `<!channel>` as a mention, and `<URL|words>` as a link.
        return {"text": html.escape(text, quote=False), "mrkdwn": False}


async def _post(webhook: Webhook, body: dict[str, Any]) -> tuple[str, bool] | None:
    """Post the body. On failure, return a reason without the URL, and whether it is transient."""
    try:
        async with (
            aiohttp.ClientSession(timeout=_TIMEOUT) as session,
            session.post(webhook.url.get_secret_value(), json=body, allow_redirects=False) as reply,
        ):
            is_transient = reply.status >= 500 or reply.status in (408, 429)
            return None if reply.status < 300 else (f"HTTP {reply.status}", is_transient)
    except (aiohttp.ClientError, OSError, ValueError) as error:
        return type(error).__name__, True


def _wants(webhook: Webhook, item: queries.Notification) -> bool:
    is_subscribed = (item.status or "DEADLINE_MISSED").startswith(webhook.events)
    return is_subscribed and (not webhook.users or item.user in webhook.users)


def _digest(webhook: Webhook) -> str:
    return hashlib.sha256(repr(webhook.written()).encode()).hexdigest()
