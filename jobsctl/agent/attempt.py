"""One attempt on this node: files, `setup`, the wait for the other nodes, `run`, and its end."""

from __future__ import annotations

import os
import signal
import sys
import threading
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Callable, Collection

from jobsctl.agent.checkpoint.saves import refusing_saves
from jobsctl.agent.limits import Limits
from jobsctl.agent.pool import slots
from jobsctl.agent.process import processes, shell, spawn
from jobsctl.agent.process.crashes import Crashes
from jobsctl.agent.process.hooks import run_hooks
from jobsctl.agent.process.leftovers import SETTLE_SECONDS, end_leftovers
from jobsctl.agent.process.termination import Stopper
from jobsctl.agent.rpc import Exchange
from jobsctl.agent.storage.attempt_data import AttemptData, CutShortError
from jobsctl.agent.storage.output import Spool
from jobsctl.agent.workspace.reuse import Machine
from jobsctl.protocol import channels
from jobsctl.protocol.messages import (
    PEERS_DONE,
    Ack,
    AttemptSpec,
    CommitResult,
    DesiredState,
    EndReason,
    PrepareCheckpoint,
    Response,
    Stage,
    StatusReport,
    encode_header,
)
from jobsctl.protocol.node_layout import HOSTS, output_file

if TYPE_CHECKING:
    from jobsctl.agent.checkpoint.watcher import Watcher
    from jobsctl.agent.workspace.hosts import Hosts

ROLLBACK_SECONDS = 600  # a failure this soon after a restore may be the checkpoint's fault
# A machine that shuts down signals every process, and the job may die before we have heard.
_KILLED_BY_SHUTDOWN = [processes.SIGNALLED + each for each in (signal.SIGTERM, signal.SIGKILL)]
_SHUTDOWN_SECONDS = 0.2
_POLL_SECONDS = 0.25
_FLUSH_SECONDS = 5  # for mounts, beyond the time that a job was given to stop
_LONGEST_WAIT = 7 * 86400  # for a controller without which this node's work would be lost


class Attempt:
    """Works in a thread of its own. `changed` guards its fields, and is notified of each change."""

    def __init__(
        self,
        spec: AttemptSpec,
        machine: Machine,
        changed: threading.Condition,
        look_for_notice: Callable[[], None],
        is_connected: Callable[[], bool],
        capabilities: list[str],
    ) -> None:
        options = machine.options
        for variables in (spec.setup_variables, spec.run_variables):
            variables.update({"JOBSCTL_HOSTS_FILE": os.path.abspath(HOSTS)} if spec.hosts else {})
        if options.gpus is not None:
            spec.run_variables["CUDA_VISIBLE_DEVICES"] = options.gpus
        self.spec = spec
        self.number = spec.attempt
        self.report = StatusReport(self.number, Stage.FILES)
        self.end_reason: EndReason | None = None  # known before the report says so
        self.script_pid: int | None = None
        self.watcher: Watcher | None = None
        self._crashes = Crashes(options.is_host_shared)
        self.spool = Spool(
            output_file(self.number),
            spec.secrets.values(),
            options.echo_output,
            self._notify,
            machine.output_pipe,
            self._read_output,
        )
        self.exchange = Exchange(changed, is_connected)
        self._directory = machine.job_directory(spec)
        self._data = AttemptData(
            spec,
            machine.workspace,
            self._directory.checkpoint,
            self.spool,
            self.exchange,
            changed,
            lambda: self.end_reason,
        )
        self.parts = self._data.parts
        self._machine = machine
        self._options = options
        self._changed = changed
        self._look_for_notice = look_for_notice
        self._order_to_run: AttemptSpec | None = None
        self._has_peers = not spec.alone and PEERS_DONE in capabilities
        self._are_peers_done = False
        self._connected_at = self._run_began_at = time.monotonic()
        self._in_script = False
        self._is_abandoned = False
        self._is_heard = False  # its ending, by the controller
        self._daemons: Collection[int] | None = None  # of `setup`, once it is settled which stay
        self._sparing = threading.Lock()
        self._is_reusable = True
        self._hosts: Hosts | None = None
        self._detail: str | None = None
        self._limits = Limits(spec)
        self._stopper = Stopper(spec, self.spool.inlet, self)

    @property
    def waits_for_controller(self) -> bool:
        if self.report.run_ended and not self.end_reason:
            is_overdue = time.monotonic() - self._connected_at > _LONGEST_WAIT
            return is_overdue or self._data.have_peers_gone_silent
        if self._in_script:
            return bool(self.watcher and self.watcher.waits_for_controller)
        return self.report.stage is Stage.READY or bool(self.exchange.pending)

    @property
    def idle_seconds(self) -> float:
        if self._has_only_copy():
            return _LONGEST_WAIT
        of_job = self.spec.idle_seconds
        return self._options.idle_seconds if of_job is None else of_job

    @property
    def is_serving_pool(self) -> bool:
        return self.spec.serves_pool and self.report.stage is Stage.RUN

    def start(self) -> None:
        threading.Thread(target=self._work, daemon=True).start()
        if self._limits.are_set:
            threading.Thread(target=self._enforce_limits, daemon=True).start()

    def obey(self, spec: AttemptSpec) -> None:
        with self._changed:
            self._limits.renew(spec)
            if spec.hosts:
                self._publish_hosts(spec.hosts)
            if spec.desired is DesiredState.RUN:
                self._order_to_run = self._order_to_run or spec
            self._are_peers_done |= spec.peers_done
            self.pursue(spec.desired, spec.grace)

    def pursue(self, desired: DesiredState, grace: float) -> None:
        with self._changed:
            if desired not in (DesiredState.PREPARE, DesiredState.RUN):
                end_reason = (
                    EndReason.INTERRUPTED
                    if desired is DesiredState.INTERRUPT
                    else EndReason.STOPPED
                )
                self._cut_short(end_reason, grace, gently=desired is not DesiredState.STOP)
            self._changed.notify_all()

    def hear(self, word: Response | Ack | PrepareCheckpoint | CommitResult) -> None:
        if isinstance(word, Response):
            self.exchange.deliver(word)
        elif not isinstance(word, Ack):
            if self.watcher:
                self.watcher.hear(word)
        elif word.attempt == self.number:
            self.spool.release(word.output_size)
            self._is_heard |= word.with_result
            self._notify()

    def discard(self) -> None:
        self._is_heard = True
        self.spool.discard()

    def wind_up(self) -> bool:
        """Wait for the controller no longer. False if a result is on this disk alone."""
        with self._changed:
            self._is_abandoned = True
            is_ending = self.end_reason or self.report.run_ended
            self._changed.notify_all()
            self._changed.wait_for(lambda: self.report.end_reason or not is_ending)
        if not is_ending:
            if self.watcher:
                with suppress(OSError):
                    self.watcher.leave_waiting_save()
            return True
        if self._is_heard or self._data.leave_result(self.report):
            return True
        if self._options.is_slot:
            slots.log_remains(self.report, self.spool.received)
        return False

    def run_parting_hooks(self) -> None:
        run_hooks(self.spec, self.spec.idle_event, sys.stdout.fileno())

    def spared(self) -> Collection[int]:
        """The processes that `setup` left, if they can live on for another attempt."""
        with self._sparing:
            if self._daemons is None:
                daemons = self._machine.separable_daemons()
                # Buckets are mounted anew for each attempt, which would break a daemon's files.
                if daemons is None or (daemons and self._data.has_mounts):
                    self._is_reusable, daemons = False, ()
                self._daemons = daemons
            return self._daemons

    def wait_for_peers(self, until: Callable[[], bool]) -> None:
        """Keep this rank's background processes until `run` has ended on every rank."""
        with self._changed:
            if self._has_peers and self.report.stage is Stage.RUN:
                self.report = replace(self.report, run_ended=True)
                self._connected_at = time.monotonic()
                self._changed.notify_all()
                while not (self._are_peers_done or self._is_abandoned or until()):
                    if self.exchange.is_connected():
                        self._connected_at = time.monotonic()
                    self._changed.wait(_POLL_SECONDS)

    def _has_only_copy(self) -> bool:
        """Whether a checkpoint is on this disk alone until the controller takes it."""
        if not self.watcher or self._data.is_store_direct or self._is_heard:
            return False
        is_blocked = self.exchange.pending or self.watcher.waits_for_controller
        return bool(is_blocked or self.parts.awaits_verdict)

    def _work(self) -> None:
        exit_code = None
        try:
            exit_code = self._run_stages()
        except Exception as error:
            if not self.end_reason:
                exit_code = self._fail(str(error))
        own_exit_code = exit_code
        ran_briefly = time.monotonic() - self._run_began_at < ROLLBACK_SECONDS
        end_reason = self._end_processes(exit_code)
        self._in_script = False
        if self.watcher:
            self.watcher.stop()
            exit_code = self._save_work(self.watcher, end_reason, exit_code)
        is_overdue = partial(self._stopper.is_overdue, _FLUSH_SECONDS)
        for loss in self._data.flush_buckets(is_overdue):
            exit_code = self._lose(loss, end_reason, exit_code)
        self.spool.finish()
        if end_reason is EndReason.EXITED and (crash := self._crashes.describe(exit_code)):
            self._detail = self._detail or crash
            self.spool.say(crash)
        # A `run` that exited 0 and whose writes were then lost says nothing of its checkpoint.
        is_suspect = ran_briefly and not self.parts.checkpoint_serial and exit_code == own_exit_code
        restored = self.parts.restored if is_suspect else None
        directories = [self._directory.visible_checkpoint, self.spec.checkpoint_dir or "checkpoint"]
        self._report_ending(
            replace(
                self.report,
                end_reason=end_reason,
                exit_code=exit_code,
                detail=self._detail,
                run_ended=self.report.run_ended and self.end_reason is not EndReason.EXITED,
                is_reusable=self._can_be_reused(end_reason, exit_code),
                fallback=restored and restored.fallback,
                lacked_file=self._crashes.blames_checkpoint(directories),
            )
        )

    def _end_processes(self, exit_code: int | None) -> EndReason:
        """Return how the attempt ended, once none of its processes is left."""
        if exit_code and self.watcher and not self.watcher.selector.signalled_at:
            was_killed = exit_code - processes.SIGNALLED in signal.valid_signals()
            self.watcher.selector.note_crash(was_killed=was_killed)
        if exit_code in _KILLED_BY_SHUTDOWN and not self.end_reason:
            time.sleep(_SHUTDOWN_SECONDS)
        self._look_for_notice()
        has_succeeded = not self.end_reason and exit_code == 0 and self.report.stage is Stage.RUN
        if has_succeeded and self._has_peers and not processes.wait_until_gone(SETTLE_SECONDS):
            self.wait_for_peers(lambda: self.end_reason is not None or processes.wait_until_gone(0))
        with self._changed:
            end_reason = self.end_reason = self.end_reason or EndReason.EXITED
        if end_reason is not EndReason.EXITED:
            self._stopper.wait()
        else:
            spare = () if has_succeeded else self.spared()
            self._is_reusable &= bool(spare) or not self._machine.has_daemons
            end_leftovers(spare, self.watcher.selector if self.watcher else None, self.spool.say)
        return EndReason.EXITED if has_succeeded else end_reason

    def _can_be_reused(self, end_reason: EndReason, exit_code: int | None) -> bool:
        if (end_reason, exit_code, self.spec.alone) == (EndReason.EXITED, 0, True):
            return False  # nothing will ask, and finding out takes time
        with suppress(OSError):
            return self._is_reusable and self._machine.can_reset()
        return False

    def _report_ending(self, report: StatusReport) -> None:
        report = replace(report, output_size=self.spool.size, at=time.time())
        with suppress(OSError), open(self._options.report_path, "wb") as file:
            file.write(encode_header(report))
        with self._changed:
            self.report = report
            self._changed.notify_all()

    def _run_stages(self) -> int:
        spec, machine = self.spec, self._machine
        machine.reset(spec)
        if spec.signed:
            self._data.start_leaving_results(lambda: self.report, lambda: self._is_heard)
        self._data.bring_in(mounts_only=machine.is_set_up)
        checkpoint_directory = self._claim_before_setup()
        if spec.setup and not machine.is_set_up:
            machine.has_begun_setup = True
            with refusing_saves(checkpoint_directory):
                exit_code = self._run_script(Stage.SETUP, spec.setup, spec.setup_variables)
            if exit_code or self.end_reason:
                return exit_code
            machine.note_setup_done(spec)
        self._in_script = False
        with self._changed:
            while not self._order_to_run:
                self._enter(Stage.READY)
                self._changed.wait_for(lambda: self._order_to_run or self.end_reason)
            order_to_run = self._order_to_run
            if order_to_run.checkpoints:
                self._enter(Stage.FILES)
        self._directory.claim(self.spool.say)
        self._directory.prepare_for_run()
        spec.run_variables["JOBSCTL_CHECKPOINT_DIR"] = self._directory.visible_checkpoint
        if workdir := self._directory.visible_workdir:
            spec.run_variables[shell.WORKDIR_VARIABLE] = workdir
        self.watcher = self._data.resume(order_to_run, [self._directory.visible_checkpoint])
        restored = self.parts.restored
        self.report = replace(self.report, restored=restored.number if restored else 0)
        self._run_began_at = time.monotonic()
        machine.note_run_begins()
        if spec.serves_pool:
            return self._serve_pool()
        return self._run_script(Stage.RUN, spec.run, spec.run_variables)

    def _claim_before_setup(self) -> str:
        """Return where the agent sees the checkpoint directory of `setup`.

        On a shared host, the attempt before may still be saving in the job's directory.
        """
        needs_it = "JOBSCTL_CHECKPOINT_DIR" in (self.spec.setup or "")
        if not self._directory.try_claim() and needs_it:
            with self._changed:
                self._changed.wait_for(
                    lambda: self.end_reason or self._order_to_run, self.spec.grace
                )
        if needs_it:
            self._directory.claim(self.spool.say)
        path = self._directory.checkpoint_for_setup()
        for variables in (self.spec.setup_variables, self.spec.run_variables):
            variables["JOBSCTL_CHECKPOINT_DIR"] = path
        return self._directory.checkpoint if self._directory.is_claimed else path

    def _serve_pool(self) -> int:
        with self._changed, channels.listen(channels.SLOT_SERVER_CHANNEL) as listener:
            self._enter(Stage.RUN)
            self._in_script = True
            pid = self.script_pid = spawn.spawn(
                "pool.slot_server",
                self._options.address,
                str(self.idle_seconds),
                stdin=listener.fileno(),
                stdout=self.spool.inlet,
                variables=self.spec.run_variables,
            )
        return processes.wait_for(pid)

    def _publish_hosts(self, hosts: list[tuple[str, str]]) -> None:
        from jobsctl.agent.workspace.hosts import Hosts

        self._hosts = self._hosts or Hosts(self._options.private_home, self.spool.say)
        self._hosts.publish(hosts)

    def _run_script(self, stage: Stage, script: str, variables: dict[str, str]) -> int:
        variables = {**variables, **self.spec.secrets}
        with self._changed:
            self._enter(stage)
            self._in_script = True
            pid = self.script_pid = shell.start(stage.value, script, variables, self.spool.inlet)
        return processes.wait_for(pid)

    def _enter(self, stage: Stage) -> None:
        if self.end_reason:
            raise CutShortError
        self.report = replace(self.report, stage=stage)
        self._changed.notify_all()

    def _save_work(
        self, watcher: Watcher, end_reason: EndReason, exit_code: int | None
    ) -> int | None:
        if self.report.stage is not Stage.RUN:
            return exit_code
        succeeded = end_reason is EndReason.EXITED and exit_code == 0
        was_cancelled = end_reason is EndReason.STOPPED and not self._stopper.is_gentle

        def is_abandoned() -> bool:
            # A job that is cancelled does not wait for a controller that is away.
            return self._is_abandoned or (was_cancelled and not self.exchange.is_connected())

        finish = partial(
            watcher.finish, succeeded=succeeded, was_cancelled=was_cancelled, give_up=is_abandoned
        )
        try:
            self._data.outlast_outage(finish, lambda: not succeeded or is_abandoned())
        except Exception as error:
            return self._lose(
                f"its last checkpoint could not be saved: {error}", end_reason, exit_code
            )
        return exit_code

    def _lose(self, loss: str, end_reason: EndReason, exit_code: int | None) -> int | None:
        """A `run` whose writes are lost has not succeeded."""
        if end_reason is EndReason.EXITED and exit_code == 0:
            return self._fail(loss)
        self.spool.say(loss)
        return exit_code

    def _fail(self, reason: str) -> int:
        self._detail = reason
        self.spool.say(reason)
        return 1

    def _cut_short(self, end_reason: EndReason, grace: float, gently: bool) -> None:
        if self.end_reason is EndReason.EXITED or self.report.end_reason:
            return
        has_work_to_save = self.report.stage is Stage.RUN
        self._stopper.allow(grace)
        if not self.end_reason:
            self.end_reason = end_reason
            noticed = end_reason is EndReason.INTERRUPTED and has_work_to_save
            if gently and not has_work_to_save:
                self._stopper.allow(0)
            self._stopper.begin(gently=gently, hook_event="preemption" if noticed else None)
            self._changed.notify_all()

    def _enforce_limits(self) -> None:
        while not self.end_reason:
            time.sleep(_POLL_SECONDS)
            with self._changed:
                in_script = self.report.stage in (Stage.SETUP, Stage.RUN)
                silent = self._limits.is_stalled(in_script, self.spool.printed)
                if self.end_reason:
                    return
                if self._limits.is_reached():
                    self._detail = self._limits.name
                    self._cut_short(EndReason.OVER_LIMIT, self.spec.grace, gently=True)
                elif silent and self.spec.alone:
                    self._cut_short(EndReason.STALLED, self.spec.grace, gently=True)
                elif silent != self.report.silent:
                    self.report = replace(self.report, silent=silent)
                    self._changed.notify_all()

    def _read_output(self, output: bytes) -> bytes:
        self._crashes.read(output)
        return shell.without_termination_notes(output) if self.end_reason else output

    def _notify(self) -> None:
        with self._changed:
            self._changed.notify_all()
