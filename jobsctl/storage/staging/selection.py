"""Selects the user's files to upload with a job, without reading any of them."""

import os
import posixpath
import stat
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from jobsctl.errors import InvalidInputError
from jobsctl.spec.job.mounts import REMOTE_WORKDIR, path_on_node
from jobsctl.storage.layout import TreeKind
from jobsctl.storage.staging.ignore import EverythingRules, Rules, rules_for

_MAX_NAMED = 5
_MAX_WARNINGS = 10  # a virtual environment alone can have hundreds of outward links


class FileState(NamedTuple):
    """What `stat` says about a file. An edit changes it, unless both fall in one clock tick."""

    mode: int
    size: int
    mtime_ns: int
    ctime_ns: int
    inode: int

    @classmethod
    def of(cls, info: os.stat_result) -> "FileState":
        return cls(info.st_mode, info.st_size, info.st_mtime_ns, info.st_ctime_ns, info.st_ino)


@dataclass
class Tree:
    """The files for one destination. Paths are relative to `source`: "" if that is a file."""

    kind: TreeKind
    destination: str
    source: Path
    directories: list[tuple[str, int]] = field(default_factory=list)
    files: dict[str, FileState] = field(default_factory=dict)
    links: list[tuple[str, str]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def listing(self) -> list[str]:
        paths = [*self.files, *(path for path, _ in self.links)]
        occupied = {posixpath.dirname(p) for p in (*paths, *(p for p, _ in self.directories))}
        paths += [f"{path}/" for path, _ in self.directories if path not in occupied]
        root = self.destination
        return [posixpath.join(root, path) if path else root for path in sorted(paths)]


@dataclass(frozen=True)
class Selection:
    """All the files to upload: the workdir, then the mounts, each after any that it is in."""

    trees: list[Tree]

    @property
    def file_count(self) -> int:
        return sum(len(tree.files) + len(tree.links) for tree in self.trees)

    @property
    def size(self) -> int:
        return sum(file.size for tree in self.trees for file in tree.files.values())

    @property
    def warnings(self) -> list[str]:
        """The warnings to show before the job is submitted."""
        warnings = [_printable(warning) for tree in self.trees for warning in tree.warnings]
        if len(warnings) > _MAX_WARNINGS:
            warnings[_MAX_WARNINGS:] = [f"And {len(warnings) - _MAX_WARNINGS} more like these."]
        return warnings

    def leave_out(self, path: Path, reason: str) -> None:
        """Leave out a file under every name that it has, unless it is a mount by itself."""
        info = path.stat()
        for tree in self.trees:
            candidates = [name for name, state in tree.files.items() if state.inode == info.st_ino]
            for name in candidates:
                if name and (tree.source / name).samefile(path):
                    del tree.files[name]
                    tree.warnings.insert(0, f"{tree.source / name} is left out, as {reason}.")

    def mounts_file(self, path: Path) -> bool:
        """Whether the file is a mount by itself."""
        return any("" in tree.files and tree.source.samefile(path) for tree in self.trees)

    def listing(self) -> Iterator[str]:
        """The destination of every file, link and empty directory."""
        return (_printable(path) for tree in self.trees for path in tree.listing())


def select_files(
    workdir: Path | None, mounts: Mapping[str, Path], *, exclude: Path, keep_git: bool = False
) -> Selection:
    """Select a job's files.

    `mounts` maps destinations to sources. `keep_git` takes all of the workdir, with `.git`.
    """
    exclude = exclude.resolve()
    trees = []
    try:
        if workdir is not None:
            if not workdir.is_dir():
                problem = "is not a directory" if workdir.exists() else "does not exist"
                raise InvalidInputError(f"The workdir {workdir} {problem}.")
            tree = Tree("workdir", REMOTE_WORKDIR, workdir.resolve())
            trees.append(_Walk(tree, exclude, keep_git).run())
        for destination in sorted(mounts, key=lambda path: path_on_node(path).count("/")):
            trees.append(_select_mount(destination, mounts[destination], exclude))
    except OSError as error:
        raise unreadable(error.filename, error) from error
    return Selection(trees)


def unreadable(path: str, error: OSError) -> InvalidInputError:
    """The error for a file that cannot be read."""
    return InvalidInputError(
        f"Cannot read {_printable(str(path))}: {error.strerror}. "
        "Fix that, or leave it out with a .skyignore."
    )


def _select_mount(destination: str, source: Path, exclude: Path) -> Tree:
    if source.is_dir():
        return _Walk(Tree("local-file-mounts", destination, source.resolve()), exclude).run()
    if source.is_file():
        files = {"": FileState.of(source.stat())}
        return Tree("tmp-files", destination, source.resolve(), files=files)
    problem = "is neither a file nor a directory" if source.exists() else "does not exist"
    raise InvalidInputError(f"{source}, the source of the mount {destination}, {problem}.")


def _printable(text: str) -> str:
    return os.fsencode(text).decode(errors="backslashreplace")


class _Walk:
    """Fills a tree breadth first, so git runs once a level and ignored folders are never opened."""

    def __init__(self, tree: Tree, exclude: Path, keep_git: bool = False) -> None:
        if tree.source == exclude:
            raise InvalidInputError(f"{exclude} is jobsctl's own home, which is never uploaded.")
        self._tree = tree
        self._exclude = str(exclude)
        self._keep_git = keep_git

    def run(self) -> Tree:
        tree = self._tree
        level = [("", EverythingRules() if self._keep_git else rules_for(tree.source))]
        left_out, reported = 0, list[str]()
        while level:
            found, level = self._list(level), []
            for rules, entries in found.items():
                ignored = rules.ignored(list(entries))
                left_out += len(ignored)
                reported += ignored if rules.is_reported else ()
                for path in sorted(entries.keys() - ignored):
                    self._add(path.rstrip("/"), entries[path])
                    if path.endswith("/"):
                        level.append((path, rules))
        if left_out and not tree.files:
            tree.warnings.append(f"The ignore rules leave out every file in {tree.source}.")
        elif reported:
            named = ", ".join(sorted(reported)[:_MAX_NAMED])
            more = f" and {len(reported) - _MAX_NAMED:,} more" if reported[_MAX_NAMED:] else ""
            tree.warnings.append(f"A .gitignore in {tree.source} leaves out {named}{more}.")
        return tree

    def _list(self, level: list[tuple[str, Rules]]) -> dict[Rules, dict[str, os.DirEntry[str]]]:
        found: dict[Rules, dict[str, os.DirEntry[str]]] = defaultdict(dict)
        for prefix, rules in level:
            directory = self._tree.source / prefix
            entries = {entry.name: entry for entry in os.scandir(directory)}
            rules = rules.inside(directory, prefix, entries)
            if not rules.takes_git:
                entries.pop(".git", None)
            for name, entry in entries.items():
                if not entry.is_dir(follow_symlinks=False):
                    found[rules][prefix + name] = entry
                elif entry.path != self._exclude:
                    found[rules][f"{prefix}{name}/"] = entry
        return found

    def _add(self, path: str, entry: os.DirEntry[str]) -> None:
        tree = self._tree
        info = os.lstat(entry.path)  # `entry.stat` would keep each result for the whole level
        if stat.S_ISREG(info.st_mode):
            tree.files[path] = FileState.of(info)
        elif stat.S_ISDIR(info.st_mode):
            tree.directories.append((path, info.st_mode & 0o777))
        elif stat.S_ISLNK(info.st_mode):
            target = os.readlink(entry.path)
            tree.links.append((path, target))
            if _points_outside(path, target):
                tree.warnings.append(
                    f"{entry.path} is a link to {target}, outside what is uploaded. "
                    "The link is uploaded, but its target is not."
                )
        else:
            tree.warnings.append(f"{entry.path} is a socket, pipe or device, and is left out.")


def _points_outside(link: str, target: str) -> bool:
    reached = posixpath.normpath(posixpath.join(posixpath.dirname(link), target))
    return reached.partition("/")[0] in ("", "..")
