"""The Prometheus metrics that `/metrics` serves."""

import shutil
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from jobsctl.controller.background.notifications import Notifier
from jobsctl.controller.views.stats import Stats
from jobsctl.events import AttemptEnded, LaunchRefused, StatusChanged
from jobsctl.home import Home
from jobsctl.lifecycle.model import Step
from jobsctl.status import Status

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


@dataclass(eq=False)
class Metrics:
    """A Prometheus collector, which counts job events and reads the current totals."""

    home: Home
    stats: Stats
    notifier: Notifier
    _statuses: Counter[str] = field(default_factory=Counter)
    _causes: Counter[str] = field(default_factory=Counter)
    _refusals: Counter[str] = field(default_factory=Counter)

    def observe(self, step: Step) -> None:
        for event in step.events:
            match event:
                case StatusChanged():
                    self._statuses[event.status] += 1
                case AttemptEnded():
                    self._causes[event.cause] += 1
                case LaunchRefused():
                    self._refusals[event.refusal.kind] += 1

    def text(self) -> bytes:
        """Render all metrics in Prometheus's text format."""
        from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest

        registry = CollectorRegistry()
        registry.register(self)
        ProcessCollector(registry=registry)
        return generate_latest(registry)

    def collect(self) -> Iterator[Any]:
        from prometheus_client.core import CounterMetricFamily as Total
        from prometheus_client.core import GaugeMetricFamily as Gauge

        def by(kind: Any, name: str, help: str, label: str, values: Mapping[str, int]) -> Any:
            family = kind(f"jobsctl_{name}", help, labels=[label])
            for key, value in values.items():
                family.add_metric([str(key)], value)
            return family

        totals = self.stats.totals()
        jobs = {status.value: 0 for status in Status if not status.is_final} | totals.statuses
        machines = Counter(offer.cloud for offer in self.stats.machines())
        yield by(Gauge, "jobs", "Unfinished jobs", "status", jobs)
        yield by(Gauge, "machines", "Machines held", "cloud", machines)
        yield Gauge("jobsctl_dollars_per_hour", "What the machines cost", totals.dollars_per_hour)
        free_bytes = shutil.disk_usage(self.home.path).free
        yield Gauge("jobsctl_free_bytes", "Free space on the home's disk", free_bytes)
        yield by(Total, "status_changes", "Statuses reached", "status", self._statuses)
        yield by(Total, "attempts_ended", "Attempts that ended", "cause", self._causes)
        yield by(Total, "launches_refused", "Launches refused", "kind", self._refusals)
        yield by(Total, "notifications", "Calls to webhooks", "outcome", self.notifier.outcomes)
