"""Tells a new checkpoint from a change to logs and other small files beside the last one.

The latter amend that checkpoint: they rotate none out, are not saved work, and do not prevent a
rollback.
"""

from __future__ import annotations

import re
from typing import Collection, Iterable

from jobsctl.agent.checkpoint import names
from jobsctl.agent.checkpoint.activity import Kind
from jobsctl.agent.checkpoint.scan import Listing

_MAX_PATTERNS = 32
_SMALL_CHANGE = 2**20
_SETTINGS = re.compile(r"(args|config|cfg|params|settings|options|env)\w*\.(json|ya?ml|toml|txt)$")


class CheckpointProfile:
    """The paths and sizes that a job's checkpoints usually have, learnt as it runs."""

    def __init__(self, restored_patterns: Collection[str] = ()) -> None:
        self.patterns = sorted(restored_patterns)  # of the paths that the last checkpoint changed
        self._is_starting = bool(restored_patterns)
        self._seen = set(restored_patterns)
        self._last_size = 0
        self._periodic: set[str] = set()  # the patterns of the largest change that has come twice
        self._periodic_size = 0

    def is_usual(self, paths: Collection[str]) -> bool:
        """Whether these changes are all that the job's last checkpoint was made of."""
        # For a numbered directory, the rules for unfinished checkpoints then have enough to go by.
        is_known = any(map(names.is_last_file, paths)) or _patterns(paths) & self._seen
        if is_known and all(map(names.step_directory, paths)):
            return True
        return bool(self.patterns) and _patterns(paths).issuperset(self.patterns)

    def is_checkpoint(
        self, changed: Collection[str], listing: Listing, kinds: dict[str, Kind]
    ) -> bool:
        """Whether these changed files are a new checkpoint. If so, learn from them."""
        data = [path for path in changed if not names.is_log(path)]
        files = [path for path in data if kinds.get(path) is not Kind.LOG]
        if not files:
            # A job whose only state is a file that it appends to has saved its work too.
            others = (p for p, s in listing.items() if s.is_file and p not in kinds)
            if not data or not all(map(names.is_log, others)):
                return False
            files = data
        files.sort(key=lambda path: -listing[path].size)
        size, patterns = sum(listing[path].size for path in files), _patterns(files)
        is_ordinary = any(path not in kinds for path in files)
        if self._is_beside_checkpoint(patterns, size, is_ordinary):
            return False
        is_repeated = names.pattern_of(files[0]) in self._seen
        if is_ordinary and is_repeated and size >= self._periodic_size / 2:
            self._periodic = _patterns(p for p in files if listing[p].size >= size / 100)
            self._periodic_size = size
        self.patterns = list(dict.fromkeys(map(names.pattern_of, files)))[:_MAX_PATTERNS]
        self._seen = {*list(self._seen)[: 10 * _MAX_PATTERNS], *self.patterns}
        self._is_starting, self._last_size = False, size
        return True

    def _is_beside_checkpoint(self, patterns: set[str], size: int, is_ordinary: bool) -> bool:
        if self._is_starting:  # many scripts write their settings before they load a checkpoint
            state = {each for each in patterns if not _SETTINGS.search(names.name_of(each))}
            return size < _SMALL_CHANGE and state.isdisjoint(self.patterns)
        if not patterns.isdisjoint(self._periodic):
            return False
        if not is_ordinary:
            return bool(self._periodic) or size < self._last_size / 100
        return size < min(_SMALL_CHANGE, self._periodic_size / 100)


def _patterns(paths: Iterable[str]) -> set[str]:
    return set(map(names.pattern_of, paths))
