"""The rules that exclude files from an upload: a `.skyignore`, or else git's."""

import os
import re
import subprocess
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from jobsctl.errors import InvalidInputError

# Set while a git hook runs, these would point every command at the hook's repository.
_REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")


class Rules:
    """Ignore rules. These exclude nothing; subclasses do.

    Paths are relative to the source, and a directory's path ends in a slash.
    """

    takes_git = False  # whether a `.git` is subject to them, instead of always being left out
    is_reported = False  # whether the user is told what they leave out

    def ignored(self, paths: Sequence[str]) -> Collection[str]:
        return ()

    def inside(self, directory: Path, prefix: str, names: Collection[str]) -> "Rules":
        """The rules for a directory with these entries, which may bring rules of their own."""
        return self


class EverythingRules(Rules):
    """No rules at all, for a clone that was made for the job, or for a `.git` directory."""

    takes_git = True


class _GitRules(Rules):
    """Git's rules where it has none, until a submodule or another clone is found below."""

    def inside(self, directory: Path, prefix: str, names: Collection[str]) -> Rules:
        if ".git" in names:
            with suppress(_NotARepositoryError):
                return _RepositoryRules(directory, prefix)
        return self


class _GitignoreRules(_GitRules):
    """Git's rules outside a repository: the `.gitignore` files from the source down."""

    is_reported = True

    def __init__(self, files: Sequence["_PatternFile"] = ()) -> None:
        self._files = files  # the deepest first, as it has the last word

    def ignored(self, paths: Sequence[str]) -> Collection[str]:
        def is_ignored(path: str) -> bool:
            answers = (file.excludes(path) for file in self._files)
            return next((answer for answer in answers if answer is not None), False)

        return set(filter(is_ignored, paths)) if self._files else ()

    def inside(self, directory: Path, prefix: str, names: Collection[str]) -> Rules:
        if (of_repository := super().inside(directory, prefix, names)) is not self:
            return of_repository
        if ".gitignore" in names and (path := directory / ".gitignore").is_file():
            lines = os.fsdecode(path.read_bytes()).removeprefix("\ufeff").splitlines()
            return _GitignoreRules([_PatternFile(lines, prefix), *self._files])
        return self


class _RepositoryRules(_GitRules):
    """Git's rules inside a repository: ignored files are excluded, unless they are tracked."""

    def __init__(self, directory: Path, prefix: str) -> None:
        self._directory = directory
        self._prefix = prefix
        self._tracked = {prefix + path for path in _git(directory, "ls-files", "-z")}
        # A directory stays if anything in it is tracked. A submodule is listed without its slash.
        self._tracked_dirs: set[str] = set()
        for path in self._tracked:
            while (path := path.rpartition("/")[0]) and path not in self._tracked_dirs:
                self._tracked_dirs.add(path)

    def ignored(self, paths: Sequence[str]) -> Collection[str]:
        untracked = {
            name[len(self._prefix) :]: path
            for path in paths
            if (name := path.rstrip("/")) not in self._tracked
            and (name == path or name not in self._tracked_dirs)
        }
        return {untracked[name] for name in _check_ignore(self._directory, untracked)}


class _SkyignoreRules(Rules):
    """The patterns of a `.skyignore`. They leave out `.git`, unless one of them takes it back."""

    takes_git = True

    def __init__(self, path: Path) -> None:
        try:
            lines = [line.strip() for line in path.read_text("utf-8-sig").splitlines()]
        except UnicodeError:
            raise InvalidInputError(f"{path} is not UTF-8 text.") from None
        patterns = [_as_gitignore(line) for line in lines if line and not line.startswith("#")]
        # `!*` or `!*/` does not bring the history along: only a pattern that names it does.
        if not any(line.startswith("!") and line.rstrip("/*").endswith(".git") for line in lines):
            patterns.append(".git")
        self._file = _PatternFile([".git", *patterns])
        for pattern in self._file.invalid:
            raise InvalidInputError(f"{path}: {pattern.removeprefix('**/')} is not a pattern.")

    def ignored(self, paths: Sequence[str]) -> Collection[str]:
        return set(filter(self._file.excludes, paths))


class _PatternFile:
    """Patterns in git's syntax, for the paths below `prefix`."""

    def __init__(self, lines: Sequence[str], prefix: str = "") -> None:
        from pathspec import GitIgnoreSpec  # slow to import, and most sources need no patterns

        self._prefix = prefix
        # To git `a/**` is `a/**/*`, but pathspec would match the directory itself too.
        lines = [f"{line}/*" if line.endswith("/**") else line for line in lines]
        self._last_first: list[Any] = []
        self.invalid: list[str] = []  # git lets these match nothing
        for line in reversed(lines):
            try:
                patterns = GitIgnoreSpec.from_lines([line]).patterns
                self._last_first += [each for each in patterns if each.include is not None]
            except (ValueError, re.error):
                self.invalid.append(line)

    def excludes(self, path: str) -> bool | None:
        """What the last pattern that matches the path says, or None if none does.

        As in git, a match of a parent does not count: an excluded one would not have been opened.
        """
        path = path[len(self._prefix) :]
        for pattern in self._last_first:
            for match in pattern.regex.finditer(path):
                if not match.lastgroup or match.end(match.lastgroup) == len(path):
                    return bool(pattern.include)
        return None


def rules_for(source: Path) -> Rules:
    """The rules that apply at the top of a source directory."""
    if (source / ".skyignore").is_file():
        return _SkyignoreRules(source / ".skyignore")
    if ".git" in source.parts:
        return EverythingRules()
    is_in_repository = any(os.path.lexists(parent / ".git") for parent in source.parents)
    if is_in_repository and not os.path.lexists(source / ".git"):
        with suppress(_NotARepositoryError):
            # Whoever names an ignored directory, such as a data set, wants what is in it.
            if _check_ignore(source.parent, [source.name]):
                return _GitRules()
            return _RepositoryRules(source, "")
    return _GitignoreRules()


def commit_of(directory: Path) -> str | None:
    """The commit that is checked out in the repository that holds the directory, if any."""
    if any(os.path.lexists(each / ".git") for each in (directory, *directory.parents)):
        with suppress(_NotARepositoryError, InvalidInputError):
            return "".join(_git(directory, "log", "-1", "-z", "--format=%H", "--no-show-signature"))
    return None


def _as_gitignore(line: str) -> str:
    """Translate a `.skyignore` pattern. One with a slash inside still matches at any depth."""
    negation, pattern = ("!", line[1:]) if line.startswith("!") else ("", line)
    if not pattern.startswith("/"):
        pattern = "**/" + pattern.removeprefix("./")
    return negation + pattern


class _NotARepositoryError(Exception):
    """There is a `.git`, but it is empty or points at a repository that has gone."""


def _check_ignore(directory: Path, paths: Collection[str]) -> list[str]:
    if not paths:
        return []
    # "./" keeps a name that starts with a colon from being read as pathspec magic.
    stdin = "".join(f"./{path}\0" for path in paths)
    ignored = _git(directory, "check-ignore", "--no-index", "--stdin", "-z", stdin=stdin)
    return [path.removeprefix("./") for path in ignored]


def _git(directory: Path, *arguments: str, stdin: str = "") -> list[str]:
    environment = {k: v for k, v in os.environ.items() if k not in _REPOSITORY_VARIABLES}
    try:
        result = subprocess.run(
            ["git", "-C", directory, *arguments],
            input=os.fsencode(stdin),
            capture_output=True,
            env=environment | {"LC_ALL": "C", "GIT_FLUSH": "0"},
        )
    except FileNotFoundError as error:
        raise _git_failed(directory, "git is not installed") from error
    if b"not a git repository" in result.stderr:
        raise _NotARepositoryError
    if result.returncode not in (0, 1):  # check-ignore exits 1 when nothing matches
        raise _git_failed(directory, result.stderr.decode(errors="replace").strip())
    return os.fsdecode(result.stdout).split("\0")[:-1]


def _git_failed(directory: Path, reason: str) -> InvalidInputError:
    return InvalidInputError(
        f"Cannot tell which files git ignores in {directory}: {reason}\n"
        "Fix that, or add a .skyignore, which replaces git's rules."
    )
