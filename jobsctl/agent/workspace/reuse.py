"""What lasts on a node from one attempt to the next."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import Collection

from jobsctl.agent.checkpoint.scan import open_for_writing
from jobsctl.agent.options import Options
from jobsctl.agent.workspace.cleanup import remove_tree
from jobsctl.agent.workspace.job_directory import JobDirectory
from jobsctl.agent.workspace.paths import WORKDIR, Workspace
from jobsctl.agent.workspace.setup_state import SetupFiles, SetupProcesses
from jobsctl.protocol.messages import AttemptSpec


class Machine:
    """The node's files and daemons. `setup` runs on it once at most."""

    def __init__(self, options: Options, workspace: Workspace) -> None:
        self.options = options
        self.workspace = workspace
        self.output_pipe = os.pipe()
        self.has_begun_setup = False
        self._job_directory: JobDirectory | None = None
        self._processes: SetupProcesses | None = None
        self._files: list[SetupFiles] = []
        self._checkpoint_files: SetupFiles | None = None
        self._in_home: set[str] | None = None  # the names there when `run` first began

    @property
    def is_set_up(self) -> bool:
        return self._processes is not None

    @property
    def has_daemons(self) -> bool:
        return bool(self._processes and self._processes.pids)

    def job_directory(self, spec: AttemptSpec) -> JobDirectory:
        if not self._job_directory:
            self._job_directory = JobDirectory(spec, self.options, self.workspace)
        return self._job_directory

    def note_setup_done(self, spec: AttemptSpec) -> None:
        self._processes = SetupProcesses()
        if spec.serves_pool:  # its jobs do not write in its workdir
            return
        self._files = [SetupFiles(self.workspace.locate(WORKDIR))]
        directory = self.job_directory(spec)
        if not spec.checkpoint_dir and directory.is_claimed:
            self._checkpoint_files = SetupFiles(directory.checkpoint)
            self._files.append(self._checkpoint_files)

    def note_run_begins(self) -> None:
        if self._in_home is None:
            with suppress(OSError):
                self._in_home = set(os.listdir(self.workspace.locate("~")))

    def reset(self, spec: AttemptSpec) -> None:
        """Put the workdir and the checkpoint directory back as `setup` left them, or else empty."""
        self._remove_new_directories()
        if self._processes:
            for files in self._files:
                files.restore(self._processes.pids)
        else:
            self.workspace.reset()
        directory = self.job_directory(spec)
        if directory.is_claimed and not (spec.checkpoint_dir or self._checkpoint_files):
            directory.clear_checkpoint()

    def _remove_new_directories(self) -> None:
        """`git clone URL ~/repo` in `run` must work again. Caches, such as ~/.cache, stay."""
        home = self.workspace.locate("~")
        if self._in_home is None or self.options.is_slot:
            return
        if not self.options.private_home and os.stat(home).st_dev != os.stat("/").st_dev:
            return  # it may be a volume, with other people's files
        daemons = self._processes.pids if self._processes else set()
        for entry in list(os.scandir(home)):
            is_new = entry.name not in self._in_home and not entry.name.startswith(".")
            if is_new and entry.is_dir(follow_symlinks=False) and not os.path.ismount(entry):
                if open_for_writing([os.path.realpath(entry.path)], daemons):
                    continue
                with suppress(OSError):  # as when a container has left files of root's
                    remove_tree(entry.path)

    def separable_daemons(self) -> Collection[int] | None:
        """The processes that `setup` left, unless they cannot be told from those of `run`."""
        if self._processes and not self._processes.are_separable():
            return None
        return self._processes.pids if self._processes else ()

    def can_reset(self) -> bool:
        if not self._processes:
            return not self.has_begun_setup
        return all(files.can_restore(self._processes.pids) for files in self._files)
