"""Finds checkpoints of which some files are still to come, though none is being written.

It needs the whole tree, so a lone node uses it itself, and the controller for several nodes.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from typing import Dict, Iterable, Iterator, NamedTuple, Optional, Tuple

from jobsctl.agent.checkpoint import names
from jobsctl.agent.checkpoint.names import DCP_LAST_FILE, TRAINER_LAST_FILE

Tree = Dict[str, Optional[int]]  # each path's mtime in ns; None for a directory. No logs.
_Step = Tuple[int, ...]
_Series = Tuple[str, str]  # a directory, and the pattern of names in it

# How long a job may pause before what it has written is taken for all that it means to write.
CERTAIN_TIMEOUT = 900  # where a framework's own last file is missing
HEURISTIC_TIMEOUT = 60  # where it only has less than the checkpoint before
SHARD_TIMEOUT = 20.0  # for ranks' files other than tensors, which may be each rank's own progress
_SLOWDOWN = 4  # a job that was slow to write its last checkpoint gets this many times as long

_FOLLOW_SECONDS = 120  # files that are overwritten this close together belong together
_SECOND = 10**9
_LOOSE = ""  # the pattern of a series of files, such as model-20.pt with optimizer-20.pt
_TRAINER_FOLDER = re.compile(r"checkpoint-\d+")
_TRAINER_FILE = re.compile(r"training_args\.bin|rng_state(_#)?\.pth")
# The files that a training loop writes together, and those like them that it writes only at times.
_TRAINING_STATE = re.compile(
    r"model|weights|optim|sched|rng|scaler|^opt[-_.]|\.(index|data-\d+-of-\d+)$"
    r"|^(step|epoch|meta(data)?|(train(er|ing)?_)?state)(\.\w+)?$|^(checkpoint|ckpt)\.json$"
)
# Beside a file that holds the whole state, the weights alone are a copy of the best so far.
_WHOLE_STATE = re.compile(r"(checkpoint|ckpt|last|latest|snapshot|resume)[-_.]")
_WEIGHTS = re.compile(r"model|weights")
_OCCASIONAL = re.compile(
    r"best|final|ema|base|ref|config|args|eval|export|sample|tmp|metric|result"
)
_EXTRA = re.compile(
    r"best|eval|metric|result|report|sample|plot|export|score|predict|\.(png|jpg|md|html)$"
)
_REPORT = re.compile(r"\.(jsonl?|csv|tsv|txt)$")
_NEEDED_TO_LOAD = re.compile(
    r"state|config|args|param|index|meta|step|epoch|token|vocab|merges|rng|progress|info|manifest"
    r"|done|complete|success"
)
_POINTER = re.compile(r"(latest|last)(\.txt|\.json|_[a-z_]+\.txt)?")  # names the newest checkpoint
_FILE_STEP = re.compile(r"[-_=.](\d{2,})(?=\.)")


class Unfinished(NamedTuple):
    """A checkpoint to leave out. `paths` keep what the previous tree had there, if anything."""

    name: str
    reason: str
    paths: frozenset[str]
    timeout: float = CERTAIN_TIMEOUT
    is_certain: bool = True  # a framework's last file says so, not only a comparison
    is_overwritten: bool = False  # its files take the place of the last checkpoint's


class _Checkpoint:
    """One checkpoint of a series."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.paths: set[str] = set()
        self.files: set[str] = set()  # other than its extras and reports
        self.holds_run = False  # it has numbered checkpoints inside, and is none itself
        self.patterns: Counter[str] = Counter()  # how many files of each pattern

    def add(self, path: str, name: str | None) -> None:
        self.paths.add(path)
        if name is not None and not _EXTRA.search(name):
            if not _is_report(name):
                self.files.add(path)
            self.holds_run |= names.step_directory(name) is not None
            pattern = names.pattern_of(name)
            self.patterns[pattern] = self.patterns[pattern] + 1 if names.is_shard(name) else 1


class UnfinishedFinder:
    """The finder of unfinished checkpoints.

    It compares each tree with the one stored before it, and remembers what it has left out.
    """

    def __init__(self) -> None:
        # By name: when it was first found, and the files that had changed then.
        self._first_seen: dict[str, tuple[float, Tree]] = {}
        # A job that deletes a checkpoint which was left out has still shown what its own hold.
        self._left_out: dict[_Series, dict[_Step, Counter[str]]] = {}

    def find(
        self, previous: Tree, current: Tree, now: float, *, out_of_step: bool = False
    ) -> list[Unfinished]:
        """Find those in `current`, which with `out_of_step` joins states of different times."""
        changed = {path for path, mtime in current.items() if previous.get(path, -1) != mtime}
        suspects = [
            *self._in_series(previous, current, changed),
            *_without_metadata(current, changed),
            *_half_rewritten(previous, current, changed, out_of_step),
        ]
        first_seen, self._first_seen = self._first_seen, {}
        found = []
        for each in suspects:
            written = {path: current[path] for path in each.paths & changed}
            since, first = first_seen.get(each.name, (now, written))
            if written.keys() - first.keys():  # another of its files has come
                since, first = now, written
            self._first_seen[each.name] = since, first
            # A job that overwrites the same files again is not about to write the others.
            has_moved_on = (
                each.is_overwritten
                and written.keys() == first.keys() < each.paths
                and all(written[path] != first[path] for path in first)
            )
            if out_of_step or not (has_moved_on or now - since >= each.timeout):
                found.append(each)
        return found

    def _in_series(self, previous: Tree, current: Tree, changed: set[str]) -> Iterator[Unfinished]:
        stored, all_pointers = _series_in(previous), defaultdict(list)
        for path in changed:
            if current[path] is not None and _POINTER.fullmatch(names.name_of(path)):
                all_pointers[names.parent_of(path)].append(path)
        for series, members in _series_in(current).items():
            before = stored.get(series, {})
            left_out = self._left_out.pop(series, {})
            known = {**left_out, **{step: m.patterns for step, m in {**before, **members}.items()}}
            pointers = all_pointers.get(series[0], [])
            steps = sorted(step for step in known if known[step])
            for step in sorted(members, reverse=True):
                member = members[step]
                if step in before or member.holds_run or member.paths.isdisjoint(changed):
                    break
                newest = max(current[path] or 0 for path in member.paths)
                if member.patterns and any((current[path] or 0) >= newest for path in pointers):
                    break  # the job itself has called it the latest
                earlier = [known[each] for each in steps if each < step][-2:]
                if not (reason := _what_is_missing(member, earlier)):
                    break
                paths = set(member.paths)
                if step == min(members.keys() - before.keys()):
                    paths.update(pointers)
                if step == min(members):  # the job deleted the old ones first
                    paths.update(*(each.paths for each in before.values()))
                self._left_out[series] = {s: known[s] for s in steps[-3:] if s not in before}
                found = Unfinished(member.name, reason, frozenset(paths))
                if (
                    member.patterns
                    and earlier
                    and TRAINER_LAST_FILE not in earlier[-1] - member.patterns
                ):
                    last = before[max(before)].files if before else ()
                    found = found._replace(timeout=_timeout(previous, last), is_certain=False)
                yield found


def _timeout(previous: Tree, paths: Iterable[str]) -> float:
    """How long to wait for a checkpoint that is like the one of these paths."""
    times = [mtime for mtime in map(previous.get, paths) if mtime]
    seconds = (max(times, default=0) - min(times, default=0)) / _SECOND
    return min(max(HEURISTIC_TIMEOUT, _SLOWDOWN * seconds), CERTAIN_TIMEOUT)


def _what_is_missing(member: _Checkpoint, earlier: list[Counter[str]]) -> str | None:
    patterns = member.patterns
    if not patterns:
        return "it is empty" if len(member.paths) == 1 else None
    if earlier:
        # Of two, only what both have: one may hold extras, as the first or the best does.
        missing = (earlier[0] & earlier[-1]) - patterns
        if any(map(names.holds_tensors, patterns)):
            missing = Counter({pattern: 1 for pattern in missing if not _is_report(pattern)})
        if TRAINER_LAST_FILE in patterns:
            missing = Counter(
                {pattern: 1 for pattern in missing if pattern in patterns}
            )  # another rank's
        elif sum(patterns.values()) >= max(sum(each.values()) for each in earlier):
            return None  # its files have other names, such as hashes
        if TRAINER_LAST_FILE in missing:
            return f"it lacks {TRAINER_LAST_FILE}"
        return f"it lacks {min(missing)}" if missing else None
    is_trainers = any(map(_TRAINER_FILE.fullmatch, patterns)) or (
        "config.json" in patterns and all(pattern.endswith("config.json") for pattern in patterns)
    )
    is_named_so = _TRAINER_FOLDER.fullmatch(names.name_of(member.name))
    if is_trainers and is_named_so and TRAINER_LAST_FILE not in patterns:
        return f"it lacks {TRAINER_LAST_FILE}"
    return None


def _series_in(tree: Tree) -> dict[_Series, dict[_Step, _Checkpoint]]:
    found: dict[_Series, dict[_Step, _Checkpoint]] = defaultdict(dict)
    enclosing: dict[str, list[_Checkpoint]] = {"": []}
    for path in sorted(tree):
        parent, _, name = path.rpartition("/")
        members = enclosing.get(parent, [])
        if tree[path] is None:
            if step := names.step_of(name):
                members = [*members, found[parent, step[0]].setdefault(step[1], _Checkpoint(path))]
            enclosing[path] = members
        elif number := _step_of_file(name):
            found[parent, _LOOSE].setdefault(number, _Checkpoint(path)).add(path, name)
        for member in members:
            member.add(path, None if tree[path] is None else path[len(member.name) + 1 :])
    return found


def _step_of_file(name: str) -> _Step | None:
    step = names.step_of(name)
    if step and names.is_shard(name):
        return step[1]
    if not _is_training_state(name):
        return None
    number = None if names.is_shard(name) else _FILE_STEP.search(name)
    return step[1] if step else (int(number[1]),) if number else None


def _is_report(name: str) -> bool:
    """Whether it is text about a checkpoint's weights that is not loaded with them."""
    is_state = _NEEDED_TO_LOAD.search(name) or _TRAINING_STATE.search(name) or names.is_shard(name)
    return bool(_REPORT.search(name)) and not is_state


def _is_training_state(name: str) -> bool:
    return bool(_TRAINING_STATE.search(name)) and not _OCCASIONAL.search(name)


def _is_overwritten_with_others(name: str) -> bool:
    holds_weights = names.is_archive(name) and not _OCCASIONAL.search(name)
    return (_is_training_state(name) and not _step_of_file(name)) or (
        holds_weights and names.pattern_of(name) == name
    )


def _without_metadata(current: Tree, changed: set[str]) -> Iterator[Unfinished]:
    """Find `torch.distributed.checkpoint` directories that lack the file it writes last."""
    for directory in {names.parent_of(path) for path in changed if path.endswith(".distcp")}:
        metadata = f"{directory}/{DCP_LAST_FILE}".lstrip("/")
        if metadata not in changed:
            top = names.step_directory(metadata) or directory
            inside = (p for p in current if p == top or p.startswith(f"{top}/"))
            paths = inside if top else (p for p in current if p.endswith(".distcp"))
            yield Unfinished(top or ".", f"it lacks {DCP_LAST_FILE}", frozenset({*paths, metadata}))


def _half_rewritten(
    previous: Tree, current: Tree, changed: set[str], out_of_step: bool
) -> Iterator[Unfinished]:
    """Find sets of files that are overwritten together, of which only some have been."""
    shards: dict[str, dict[str, int]] = defaultdict(dict)
    states: dict[str, dict[str, int]] = defaultdict(dict)
    for path, mtime in current.items():
        if mtime is not None and (path in previous or out_of_step):
            name = names.name_of(path)
            if names.is_shard(path) and not (names.step_of(name) or names.step_directory(path)):
                shards[names.pattern_of(path)][path] = mtime
            elif _is_overwritten_with_others(name):
                states[names.parent_of(path)][path] = mtime
    for pattern, group in shards.items():
        if behind := _shard_behind(previous, group, changed, out_of_step):
            reason = f"{behind} is not rewritten yet"
            timeout = CERTAIN_TIMEOUT if names.holds_tensors(pattern) else SHARD_TIMEOUT
            yield Unfinished(pattern, reason, frozenset(group), timeout, False, True)
    for group in states.values():
        if behind := _state_behind(previous, group, changed):
            reason = f"{behind} is not rewritten yet"
            latest = max(group, key=group.__getitem__)
            timeout = _timeout(previous, (latest, behind))
            yield Unfinished(latest, reason, frozenset(group), timeout, False, True)


def _shard_behind(
    previous: Tree, group: dict[str, int], changed: set[str], out_of_step: bool
) -> str | None:
    if changed.isdisjoint(group):
        return None
    before = [previous.get(path) or 0 for path in group]
    usual_spread = max(before) - min(before)
    oldest = min(group, key=group.__getitem__)
    if out_of_step and max(group.values()) - group[oldest] > usual_spread + _SECOND // 2:
        return oldest
    seconds = _FOLLOW_SECONDS if names.holds_tensors(oldest) else SHARD_TIMEOUT
    were_together = usual_spread < seconds * _SECOND
    return min(group.keys() - changed, default=None) if were_together else None


def _state_behind(previous: Tree, group: dict[str, int], changed: set[str]) -> str | None:
    """A file that followed the latest one in the previous save, and has not in this one."""
    latest = max(group, key=group.__getitem__)
    if latest not in changed or not (then := previous.get(latest)):
        return None
    name = names.name_of(latest)
    is_whole_state = _WHOLE_STATE.match(name) and not _TRAINING_STATE.search(name)
    for path, mtime in group.items():
        if is_whole_state and _WEIGHTS.search(names.name_of(path)):
            continue
        followed = 0 <= (previous.get(path) or 0) - then < _FOLLOW_SECONDS * _SECOND
        # Files that are written side by side end in any order, but close together.
        tolerance = (group[latest] - then) // 5 if path in changed else 0
        if followed and mtime < group[latest] - tolerance:
            return path
    return None
