"""Merges the ranks' parts into one tree. Each part began as the same restored generation."""

import zlib
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from jobsctl.agent.checkpoint import names
from jobsctl.agent.checkpoint.unfinished import Tree
from jobsctl.protocol.manifest import Manifest

_Entries = dict[str, tuple[str, Manifest, Any]]  # by path: field name, manifest, entry
_Written = Collection[str]


def merge(
    parts: Sequence[tuple[Manifest, _Written]], from_setup: Sequence[_Written] = ()
) -> Manifest:
    """Merge parts, each given with the paths that its rank wrote. The lowest rank wins.

    What no rank wrote stays, unless one of them removed it. Any writer wins over `from_setup`.
    """
    trees = [_entries(manifest) for manifest, _ in parts]
    written = [tree.keys() & set(paths) for tree, (_, paths) in zip(trees, parts, strict=True)]
    chosen = {path: e for path, e in trees[0].items() if all(path in tree for tree in trees)}
    layers = [*zip(trees, written, strict=True), *zip(trees, from_setup, strict=False)]
    for tree, paths in reversed(layers):
        for path in paths:
            chosen[path] = tree[path]
            while (path := names.parent_of(path)) and chosen.get(path, "-")[0] != "directories":
                chosen[path] = tree[path]
    for directory in _rotated_out(trees, written):
        chosen.pop(directory, None)
    return _manifest(chosen)


def revert(manifest: Manifest, previous: Manifest, paths: Collection[str]) -> Manifest:
    """The manifest with these paths as they are in `previous`, or absent if they are not there."""
    before = _entries(previous)
    entries = {path: entry for path, entry in _entries(manifest).items() if path not in paths}
    for path in paths:
        while path in before and path not in entries:
            entries[path] = before[path]
            path = names.parent_of(path)
    return _manifest(entries)


def tree_of(manifest: Manifest) -> Tree:
    """The manifest in the form that `UnfinishedFinder` takes."""
    files = {path: mtime for path, _, mtime, _ in manifest.files if not names.is_log(path)}
    # A link has no time. Any small number that changes with its target will do.
    links = {path: zlib.crc32(ascii(target).encode()) for path, target in manifest.links}
    return {**{path: None for path, _ in manifest.directories}, **files, **links}


def _rotated_out(trees: list[_Entries], written: list[set[str]]) -> set[str]:
    """Old checkpoints that a lower rank has deleted, as it would have for all on a shared disk.

    They are those that it lacks, though it has written to a later one along with other ranks.
    """
    latest: dict[tuple[str, str], tuple[tuple[int, ...], int]] = {}  # by series: step and rank
    writers: dict[str, list[int]] = defaultdict(list)
    for rank, paths in enumerate(written):
        for directory in {names.step_directory(path) for path in paths}:
            writers[directory or ""].append(rank)
    for directory, ranks in writers.items():
        if len(ranks) > 1 and (step := names.step_of(names.name_of(directory))):
            series = names.parent_of(directory), step[0]
            latest[series] = max(latest.get(series, ((), 0)), (step[1], ranks[0]))
    deleted = set()
    for directory, ranks in writers.items():
        if step := names.step_of(names.name_of(directory)):
            last_step, rank = latest.get((names.parent_of(directory), step[0]), ((), 0))
            if step[1] < last_step and rank < ranks[0] and directory not in trees[rank]:
                deleted.add(directory)
    return deleted


def _manifest(entries: _Entries) -> Manifest:
    packs: dict[str, int] = {}
    fields: dict[str, list[Any]] = {"directories": [], "files": [], "links": []}
    directories = {""}
    for path, (field, manifest, entry) in sorted(entries.items()):
        if names.parent_of(path) not in directories:
            continue  # its directory is gone, or a lower rank has put a file in its place
        if field == "directories":
            directories.add(path)
        elif field == "files":
            chunks = [
                (digest, packs.setdefault(manifest.packs[pack], len(packs)), offset, size)
                for digest, pack, offset, size in entry[3]
            ]
            entry = (*entry[:3], chunks)
        fields[field].append(entry)
    return Manifest(list(packs), **fields)


def _entries(manifest: Manifest) -> _Entries:
    return {
        entry[0]: (field, manifest, entry)
        for field in ("directories", "files", "links")
        for entry in getattr(manifest, field)
    }
