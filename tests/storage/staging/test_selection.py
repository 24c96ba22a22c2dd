"""Which files are uploaded."""

import os
import subprocess
import sys
from random import Random

import pytest

from jobsctl.errors import InvalidInputError
from jobsctl.storage.staging.selection import select_files


def select(workdir, mounts=None, **options):
    return select_files(workdir, mounts or {}, **{"exclude": workdir / "no-home", **options})


def listed(workdir, **options):
    return {path.removeprefix("~/sky_workdir/") for path in select(workdir, **options).listing()}


def empty(*names):
    return dict.fromkeys(names, "")


def test_git_rules_apply_but_tracked_files_are_always_uploaded(work):
    work.write({".gitignore": "*.log\nbuild/\n", "src/.gitignore": "gen.py\n"}).git("init")
    work.write({".git/info/exclude": "private\n"})
    work.write(empty("a.log", "kept.log", "build/x", "build/in/kept", "src/gen.py", "src/new.py"))
    work.write(empty("private", "logs/b.log", ":odd.log", ":odd", "deleted"))
    work.git("add", "-f", "kept.log", "build/in/kept", "deleted")
    (work.path / "deleted").unlink()

    assert listed(work.path) == {
        ".gitignore",
        "src/.gitignore",
        "src/new.py",
        ":odd",
        "logs/",
        "kept.log",
        "build/in/kept",
    }


def test_an_ignored_tree_is_never_walked(work, monkeypatch):
    work.write({".gitignore": "cache/\n", **empty("cache/a/b", "src/cache/c")}).git("init")
    walked, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: walked.append(path) or scandir(path))

    assert listed(work.path) == {".gitignore", "src/"}
    assert walked == [work.path, work.path / "src"]


def test_submodules_and_nested_clones_follow_their_own_rules(work, folder):
    library = folder("library").write({".gitignore": "*.o\n", "lib.c": ""})
    library.git("init").git("add", ".").git("commit", "-m", "Start")
    work.git("init").git("submodule", "add", str(library.path), "vendor/lib")
    work.git("clone", str(library.path), "clone")
    work.write({".gitignore": "*.c\nvendor/\n"})
    work.write(empty("vendor/lib/lib.o", "vendor/lib/new.c", "vendor/other", "clone/lib.o", "a.o"))

    assert listed(work.path) == {
        ".gitignore",
        ".gitmodules",
        "a.o",
        "clone/.gitignore",
        "clone/lib.c",
        "vendor/lib/.gitignore",
        "vendor/lib/lib.c",
        "vendor/lib/new.c",
    }


def test_a_subdirectory_follows_the_rules_of_its_repository(work):
    work.write({".gitignore": "*.log\n", **empty("sub/a.log", "sub/kept.log", "sub/b")})
    work.git("init").git("add", "-f", "sub/kept.log")

    assert listed(work.path / "sub") == {"b", "kept.log"}


def test_an_ignored_directory_is_uploaded_whole_when_it_is_the_source(work):
    work.write({".gitignore": "data/\n", "data/train/x": ""}).git("init")

    assert listed(work.path / "data") == {"train/x"}
    assert listed(work.path / "data/train") == {"x"}


def test_rules_that_leave_out_everything_are_reported(work):
    work.write({".gitignore": "data/*\n", "data/x": ""}).git("init")

    (warning,) = select(work.path / "data").warnings
    assert "leave out every file" in warning


@pytest.mark.parametrize("dot_git", [{}, {".git": "gitdir: /gone"}, {".git/junk": ""}])
def test_gitignore_applies_outside_a_repository_and_says_so(work, dot_git):
    work.write({".gitignore": ".env\n*.log\n", "x/.gitignore": "!b.log\n", **dot_git})
    work.write(empty(".env", "x/a.log", "x/b.log"))

    assert listed(work.path) == {".gitignore", "x/.gitignore", "x/b.log"}
    assert select(work.path).warnings == [f"A .gitignore in {work.path} leaves out .env, x/a.log."]


def test_patterns_keep_what_git_would_keep(work, folder):
    files = empty("a.py", "src/a.py", "src/in/b.log", "src/in/src", "data/src/c.py", "data/d")
    patterns = ["*", "*/", "src", "src/", "/src/**", "/src/*", "*.py", "*.log", "in/", "**/in/**"]
    patterns += [f"!{pattern}" for pattern in patterns]
    outside, with_skyignore = folder("outside").write(files), folder("sky").write(files)
    work.write(files).git("init")
    random = Random(0)
    for lines in [["*", "!src/", "!/src/**"], *(random.choices(patterns, k=4) for _ in range(40))]:
        text = "\n".join(lines)
        by_git = listed(work.write({".gitignore": text}).path) & files.keys()
        assert listed(outside.write({".gitignore": text}).path) & files.keys() == by_git, lines
        assert listed(with_skyignore.write({".skyignore": text}).path) & files.keys() == by_git


@pytest.mark.parametrize("line", ["[a-Z]*", "build\\", "!"])
def test_a_bad_pattern_is_skipped_as_by_git_but_refused_in_a_skyignore(work, line):
    work.write({".gitignore": f"{line}\r\n.env\r\n", ".env": "", "x": ""})
    assert listed(work.path) == {".gitignore", "x"}
    with pytest.raises(InvalidInputError, match="is not a pattern"):
        listed(work.write({".skyignore": "[a-Z]*"}).path)


def test_a_skyignore_can_name_only_what_to_keep(work):
    work.write({".skyignore": "*\n!src/\n!src/**\n", **empty("a", "src/b", "src/in/c")})

    assert listed(work.git("init").path) == {"src/b", "src/in/c"}


def test_a_failing_git_uploads_no_ignored_files(work):
    work.git("init").write({".git/index": "garbage"})

    with pytest.raises(InvalidInputError, match="Cannot tell which files git ignores"):
        select(work.path)


@pytest.mark.parametrize(
    ("skyignore", "left_out"),
    [
        ("# a comment\n\n", set()),
        ("*.log", {"a.log", "x/a.log", "x/b/c.log"}),
        ("/a.log", {"a.log"}),
        ("\ufeff/a.log\r\nd \r\n", {"a.log", "x/b/d"}),
        ("b/c.log", {"x/b/c.log"}),
        ("b/", {"x/b/c.log", "x/b/d"}),
        ("*.log\n!x/a.log", {"a.log", "x/b/c.log"}),
        ("x/b\n!d", {"x/b/c.log", "x/b/d"}),
        ("x/b/*\n!d", {"x/b/c.log"}),
        ("x/b/**\n!d", {"x/b/c.log"}),
        ("*.log\n!x/", {"a.log", "x/a.log", "x/b/c.log"}),
    ],
)
def test_skyignore_replaces_gits_rules(work, skyignore, left_out):
    files = {**empty("a.log", "b", "x/a.log", "x/e", "x/b/c.log", "x/b/d"), ".gitignore": "*"}
    work.write({**files, ".skyignore": skyignore}).git("init")

    assert listed(work.path) == {*files, ".skyignore"} - left_out


def test_a_skyignore_that_cannot_be_read_lets_nothing_through(work):
    work.write({".env": "", ".skyignore": ".env".encode("utf-16")})

    with pytest.raises(InvalidInputError, match="is not UTF-8"):
        listed(work.path)


def test_keep_git_takes_everything(work):
    work.write({".gitignore": "a\n", ".skyignore": "a\n", "a": ""}).git("init")

    assert {"a", ".git/HEAD"} <= listed(work.path, keep_git=True)


def test_the_home_is_never_staged(work):
    work.write(empty("a", ".jobsctl/state.db"))

    assert listed(work.path, exclude=work.path / ".jobsctl") == {"a"}
    with pytest.raises(InvalidInputError, match="own home"):
        select(work.path, exclude=work.path)


def test_outward_links_and_pipes_are_reported(work):
    work.write({"d/a": "12345"})
    for name, target in {"d/inner": "../d/a", "d/up": "../../x", "absolute": "/x"}.items():
        (work.path / name).symlink_to(target)
    os.mkfifo(work.path / "pipe")

    selection = select(work.path)

    reported = {warning.split()[0] for warning in selection.warnings}
    assert reported == {str(work.path / name) for name in ("absolute", "d/up", "pipe")}
    assert (selection.file_count, selection.size) == (4, 5)


def test_a_source_that_is_a_link_is_followed(work, tmp_path):
    work.write({"a": ""})
    (tmp_path / "to-folder").symlink_to(work.path)
    (tmp_path / "to-file").symlink_to(work.path / "a")

    selection = select(tmp_path / "to-folder", {"/etc/b": tmp_path / "to-file"})

    assert list(selection.listing()) == ["~/sky_workdir/a", "/etc/b"]


def test_a_name_that_is_not_text_can_be_printed(work):
    assert listed(work.write({os.fsdecode(b"\xff"): ""}).path) == {r"\xff"}


def test_bad_sources_are_refused(work):
    os.mkfifo(work.path / "pipe")

    with pytest.raises(InvalidInputError, match=r"workdir .* does not exist"):
        select(work.path / "gone")
    with pytest.raises(InvalidInputError, match="is not a directory"):
        select(work.path / "pipe")
    with pytest.raises(InvalidInputError, match="mount /x, does not exist"):
        select(work.path, {"/x": work.path / "gone"})
    with pytest.raises(InvalidInputError, match="neither a file nor a directory"):
        select(work.path, {"/x": work.path / "pipe"})


def test_the_client_side_imports_nothing_slow():
    script = "import sys, jobsctl.client.staging; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()

    assert not {"obstore", "pathspec"} & set(modules)
