"""The ranks' parts are merged into one tree."""

from jobsctl.protocol.manifest import Manifest
from jobsctl.storage.checkpoints.merge import merge


def part(pack, paths, fresh=()):
    directories = [(path.rstrip("/"), 0o755) for path in paths if path.endswith("/")]
    files = [(path, 0o644, 0, [("digest", 0, 0, 1)]) for path in paths if not path.endswith("/")]
    return Manifest([pack], directories, files, []), fresh


def merged(*parts):
    manifest = merge(parts)
    files = {path: manifest.packs[chunks[0][1]] for path, _, _, chunks in manifest.files}
    return [path for path, _ in manifest.directories], files


def test_a_written_file_beats_a_restored_one_and_a_lower_rank_a_higher():
    zero, one = part("zero", ["a", "b"], ["b"]), part("one", ["a", "b"], ["a", "b"])
    assert merged(zero, one) == ([], {"a": "one", "b": "zero"})


def test_what_one_rank_removed_is_gone_unless_another_wrote_there():
    zero, one = part("zero", []), part("one", ["old/", "old/a", "new/", "new/b"], ["new/b"])
    assert merged(zero, one) == (["new"], {"new/b": "one"})


def test_a_file_and_a_directory_at_one_path_leave_a_valid_tree():
    zero, one = part("zero", ["a"], ["a"]), part("one", ["a/", "a/b"], ["a", "a/b"])
    assert merged(zero, one) == ([], {"a": "zero"})
