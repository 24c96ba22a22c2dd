"""Tells the placer what each change to a job means for all the others."""

from dataclasses import replace

from jobsctl.controller.components import Components
from jobsctl.controller.scheduling.unavailable_zones import UnavailableZones
from jobsctl.controller.scheduling.usage import Usage
from jobsctl.events import AttemptEnded, Launched, LaunchRefused, NodeAtRisk, NodeLost
from jobsctl.lifecycle.groups import assembling
from jobsctl.lifecycle.model import Job, Task
from jobsctl.lifecycle.step import Step
from jobsctl.machines import Cause, Refusal, RefusalKind

_OWN_QUOTA_SECONDS = 15


def learn(components: Components, step: Step) -> None:
    memory, tasks = components.memory, step.job.tasks
    for event in step.events:
        match event:
            case Launched():
                memory.launched(tasks[event.task].nodes[event.machines[0].name].offer)
            case LaunchRefused():
                _learn_refusal(memory, tasks[event.task], event.refusal)
            case NodeLost() if event.refusal:
                memory.refused(event.refusal)
            case NodeAtRisk():
                memory.preempted(event.offer)
            case AttemptEnded(cause=Cause.LOST) if setback := tasks[event.task].setback:
                memory.preempted(setback.offer)
    components.holdings.update(step.job.id, holdings_of(step.job))


def holdings_of(job: Job) -> list[Usage]:
    if job.request.pool:  # its machines are the workers'
        return []
    tasks = job.tasks
    held = [(node.offer, 1, False) for task in tasks for node in task.nodes.values()]
    held += [(task.launch.offer, task.launch.count, True) for task in tasks if task.launch]
    return [
        Usage(offer, count, job.request.group, launching, assembling(job))
        for offer, count, launching in held
    ]


def _learn_refusal(memory: UnavailableZones, task: Task, refusal: Refusal) -> None:
    overlaps = any(node.offer.shares_region(refusal.offer) for node in task.nodes.values())
    if refusal.kind is RefusalKind.QUOTA and overlaps:
        # The machine that is being replaced holds the quota, and is about to give it back.
        memory.refused(replace(refusal, kind=RefusalKind.CAPACITY), _OWN_QUOTA_SECONDS)
    else:
        memory.refused(refusal)
