"""The provider protocol, for Kubernetes. A region is a context; a machine's id is NAMESPACE/POD."""

import asyncio
import json
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import asdict, replace

from jobsctl.agent.options import fingerprint
from jobsctl.machines import Launch, Machine, Offer
from jobsctl.protocol.messages import Output, StatusReport
from jobsctl.providers.base import Context, LaunchRequest, MachineState, Provider, Stream
from jobsctl.providers.errors import PermanentError, ProviderError, describe
from jobsctl.providers.kubernetes import nodes, rbac
from jobsctl.providers.kubernetes.cluster import Cluster
from jobsctl.providers.kubernetes.config import KubernetesConfig
from jobsctl.providers.kubernetes.final_state import remains
from jobsctl.providers.kubernetes.kubeconfig import read_kubeconfig, search_path
from jobsctl.providers.kubernetes.manifest import PodTemplate
from jobsctl.providers.kubernetes.namespace import Namespace
from jobsctl.providers.kubernetes.pod_builder import PodBuilder
from jobsctl.providers.kubernetes.settings import namespace_in, service_account_in, settings_for
from jobsctl.spec import Candidate, Config, TaskSpec
from jobsctl.views import Finding

_CLOUD = "kubernetes"
_CONFIG_KEYS = (
    *("allowed_contexts", "context_configs", "namespace", "pod_config", "custom_metadata"),
    *("provision_timeout", "remote_identity", "kueue", "autoscaler", "ports"),
)


class KubernetesProvider(Provider):
    display_name = "Kubernetes"
    honours = frozenset(
        {
            *("volumes", "resources.image_id", "resources.ports", "resources.labels"),
            *(f"config.kubernetes.{key}" for key in _CONFIG_KEYS),
        }
    )
    credential_env_vars = ("KUBECONFIG",)
    dial_seconds = 0.1

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._state = context.home.path / _CLOUD
        self._default_context = self._state / "default-context"
        self._clusters: dict[str, Cluster] = {}

    async def close(self) -> None:
        for cluster in self._clusters.values():
            await cluster.close()

    async def check(self, config: Config) -> Sequence[Finding]:
        self._default_context.unlink(missing_ok=True)
        try:
            contexts = self._contexts(config)
        except ProviderError as error:
            return [Finding(False, str(error))]
        reports = await asyncio.gather(*(self._check(config, context) for context in contexts))
        return [
            replace(finding, message=f"{context}: {finding.message}")
            for context, findings in zip(contexts, reports, strict=True)
            for finding in findings
        ]

    async def offers(self, task: TaskSpec, candidate: Candidate) -> Sequence[Offer]:
        contexts = self._contexts(task.config, candidate.region)
        answers = await asyncio.gather(*(self._offer(task, candidate, each) for each in contexts))
        if offers := [answer for answer in answers if isinstance(answer, Offer)]:
            return offers
        raise PermanentError("; ".join(map(str, answers)))

    async def prepare(self, request: LaunchRequest) -> str:
        design = await self._design(request.task, request.candidate, request.offer.region)
        return json.dumps(asdict(design.blueprint(request, self.context.installation)))

    async def launch(self, launch: Launch) -> Sequence[Machine]:
        plan, region = PodTemplate(**json.loads(launch.request)), launch.offer.region
        secrets = {}
        if plan.needs_login:
            secrets = await self.context.job_secrets(plan.job_id, plan.task_index)
        token = fingerprint(self.context.agent_token(launch.key))
        namespace = self._cluster(region).namespace(plan.namespace)
        await namespace.create_all([plan.objects(name, token, secrets) for name in launch.names])
        return [_machine(region, plan.namespace, name) for name in launch.names]

    async def inspect(self, machine: Machine) -> MachineState:
        return await self._namespace(machine).inspect(machine.name)

    async def machines(self, region: str) -> Sequence[Machine]:
        pods = await self._cluster(region).pods()
        return [_machine(region, namespace, pod.name) for namespace, pod in pods]

    def connect(self, machine: Machine) -> AbstractAsyncContextManager[Stream]:
        return self._namespace(machine).connect(machine.name)

    async def terminate(self, machine: Machine) -> None:
        await self._namespace(machine).remove(machine.name)

    async def preempt(self, machine: Machine) -> None:
        # With no grace at all, the pod's record would go before its processes.
        await self._namespace(machine).delete(machine.name, grace=1)

    def remains(
        self, machine: Machine, attempt: int, offset: int
    ) -> AsyncIterator[Output | StatusReport]:
        return remains(self._namespace(machine), machine.name, attempt, offset)

    def identity_reaches(self, task: TaskSpec, bucket_url: str) -> bool:
        contexts: list[str] = []
        for candidate in task.candidates:
            if candidate.cloud in (None, _CLOUD):
                with suppress(PermanentError):
                    contexts += self._contexts(task.config, candidate.region)
        accounts = [service_account_in(settings_for(task.config, c), c) for c in contexts]
        return bool(accounts) and all(accounts)

    def _contexts(self, config: Config, named: str | None = None) -> list[str]:
        kubeconfig, allowed = read_kubeconfig(), KubernetesConfig.of(config).allowed_contexts
        if not (known := list(kubeconfig.namespaces)):
            raise PermanentError(f"there is no context in {search_path()}")
        if named and isinstance(allowed, tuple) and named not in allowed:
            raise PermanentError(f"{named} is not in `kubernetes.allowed_contexts`")
        if named:
            return [named]
        if allowed is not None:
            if not allowed:
                raise PermanentError("`kubernetes.allowed_contexts` is empty")
            return known if allowed == "all" else list(allowed)
        # Remembered, or `kubectl config use-context` would send recoveries to another cluster.
        if not self._default_context.exists():
            if not kubeconfig.current:
                raise PermanentError(f"no context is current; choose one of {', '.join(known)}")
            self._state.mkdir(exist_ok=True)
            self._default_context.write_text(kubeconfig.current)
        return [self._default_context.read_text()]

    async def _check(self, config: Config, context: str) -> list[Finding]:
        cluster = self._cluster(context)
        cluster.forget_facts()
        try:
            found = await cluster.nodes()
            namespace = namespace_in(settings_for(config, context), context)
            faults = await cluster.lacking(namespace, rbac.ESSENTIAL)
            remarks = await cluster.lacking(namespace, rbac.OPTIONAL)
        except (ProviderError, OSError) as error:
            return [Finding(False, describe(error))]
        works = f"jobs can run in the namespace {namespace}"
        works += "" if found is None else f" (nodes: {nodes.summary(found)})"
        findings = [Finding(False, message) for message in faults + remarks]
        return findings if faults else [Finding(True, works), *findings]

    async def _offer(self, task: TaskSpec, candidate: Candidate, context: str) -> Offer | str:
        cluster = self._cluster(context)
        try:
            design = await self._design(task, candidate, context)
            if lacking := await cluster.lacking(design.namespace, design.needs):
                raise PermanentError("; ".join(lacking))
        except (ProviderError, OSError) as error:
            cluster.forget_facts()  # the user may mend it, and try again at once
            return f"{context}: {describe(error)}"
        size, gpu = design.fit.size, None
        # A shortage is remembered by instance type, so one of big pods holds up no small ones.
        shape = f"{size.cpus:g}CPU--{size.memory:g}GB"
        if candidate.accelerator:
            gpu = str(replace(candidate.accelerator, count=size.gpus))
            shape += f"--{gpu}"
        return Offer(_CLOUD, context, candidate.zone, shape, design.fit.spot, 0, gpu)

    async def _design(self, task: TaskSpec, candidate: Candidate, context: str) -> PodBuilder:
        settings = settings_for(task.config, context)
        fit = nodes.fit(candidate, await self._cluster(context).nodes(), settings.autoscaler)
        return PodBuilder(task, candidate, context, settings, fit)

    def _cluster(self, context: str) -> Cluster:
        if context not in self._clusters:
            self._clusters[context] = Cluster(context, self.context, self._state)
        return self._clusters[context]

    def _namespace(self, machine: Machine) -> Namespace:
        return self._cluster(machine.region).namespace(machine.id.partition("/")[0])


def _machine(context: str, namespace: str, name: str) -> Machine:
    return Machine(name, f"{namespace}/{name}", _CLOUD, context)
