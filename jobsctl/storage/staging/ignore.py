"""The rules that exclude files from an upload: a `.skyignore`, or else git's."""

import os
import subprocess
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from jobsctl.errors import InvalidInputError

# Set while a git hook runs, these would point every command at the hook's repository.
_REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")


class Rules:
    """Ignore rules. These exclude nothing; subclasses do.

    Paths are relative to the source, and a directory's path ends in a slash.
    """

    def ignored(self, paths: Sequence[str]) -> Collection[str]:
        return ()

    def in_repository(self, directory: Path, prefix: str) -> "Rules":
        """The rules below a directory that has its own `.git`: a submodule, or another clone."""
        return self


class GitRules(Rules):
    """Git's rules outside a repository: they exclude nothing, until one is found below."""

    def in_repository(self, directory: Path, prefix: str) -> Rules:
        try:
            return _RepositoryRules(directory, prefix)
        except _NotARepositoryError:
            return self


class _RepositoryRules(GitRules):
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
    """The patterns of a `.skyignore`."""

    def __init__(self, file: Path) -> None:
        from pathspec import GitIgnoreSpec  # slow to import, and most sources have no .skyignore

        try:
            lines = [line.strip() for line in file.read_text("utf-8-sig").splitlines()]
            patterns = [_as_gitignore(line) for line in lines if line and not line.startswith("#")]
            self._spec = GitIgnoreSpec.from_lines(patterns)
        except UnicodeError:
            raise InvalidInputError(f"{file} is not UTF-8 text.") from None
        except ValueError as error:
            raise InvalidInputError(f"{file}: {error}.") from error

    def ignored(self, paths: Sequence[str]) -> Collection[str]:
        return set(filter(self._spec.match_file, paths))


def rules_for(source: Path) -> Rules:
    """The rules that apply at the top of a source directory."""
    if (source / ".skyignore").is_file():
        return _SkyignoreRules(source / ".skyignore")
    is_in_repository = any(os.path.lexists(parent / ".git") for parent in source.parents)
    if is_in_repository and not os.path.lexists(source / ".git"):
        with suppress(_NotARepositoryError):
            # Whoever names an ignored directory, such as a data set, wants what is in it.
            if not _check_ignore(source.parent, [source.name]):
                return _RepositoryRules(source, "")
    return GitRules()


def _as_gitignore(line: str) -> str:
    """Translate a `.skyignore` pattern. One with a slash inside still matches at any depth."""
    negation, pattern = ("!", line[1:]) if line.startswith("!") else ("", line)
    if pattern.endswith("/**"):
        pattern += "/*"  # the same to git, but pathspec would match the directory itself too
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
