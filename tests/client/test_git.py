"""A workdir that is a git repository."""

import base64
import functools
import http.server
import subprocess
import threading

import pytest

TOKEN = "token-of-the-user"


def git(directory, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    return subprocess.check_output(["git", *identity, *arguments], cwd=directory, text=True).strip()


@pytest.fixture
def repository(tmp_path):
    path = tmp_path / "origin"
    path.mkdir()
    git(path, "init", "-q", "-b", "main")
    for version in ("old", "new"):
        (path / "version").write_text(f"{version}\n")
        git(path, "add", ".")
        git(path, "commit", "-qm", version)
        git(path, "tag", version)
    return path


class PrivateGit(http.server.BaseHTTPRequestHandler):
    """Git's own server program, behind a password."""

    def do_GET(self):
        login = base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic "))
        if not login.endswith(f":{TOKEN}".encode()):
            self.wfile.write(b'HTTP/1.0 401 No\r\nWWW-Authenticate: Basic realm="git"\r\n\r\n')
            return
        path, _, query = self.path.partition("?")
        request = {
            "GIT_PROJECT_ROOT": self.server.root,
            "GIT_HTTP_EXPORT_ALL": "1",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
        }
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        reply = subprocess.check_output(["git", "http-backend"], env=request, input=body)
        self.wfile.write(b"HTTP/1.0 200 OK\r\n" + reply)

    do_POST = do_GET


async def test_a_branch_tag_or_commit_is_checked_out(shared, repository):
    for ref, version in (
        (None, "new"),
        ("old", "old"),
        (git(repository, "rev-parse", "--short", "old"), "old"),
    ):
        _, lines = await shared.run(
            "cat version; git status --short", workdir={"url": repository.as_uri(), "ref": ref}
        )
        assert lines == [version]


async def test_a_private_repository_takes_the_token_and_the_node_never_sees_it(shared, repository):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), PrivateGit) as server:
        server.root = str(repository.parent)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        host = f"127.0.0.1:{server.server_port}"
        script = "cat version; grep -r 'token-of' . ; env | grep ^GIT_; true"
        submit = functools.partial(shared.cli, "submit", "-y", "--git-url")
        assert "Cannot check out" in submit(f"http://{host}/origin", "--", script, check=2).stderr
        done = submit(f"http://{host}/origin", "--", script, env={"GIT_TOKEN": TOKEN})
        assert done.stdout.splitlines()[1:] == ["new"]
        server.shutdown()


async def test_a_job_knows_the_commit_of_its_local_workdir(shared, repository):
    _, lines = await shared.run("echo $JOBSCTL_GIT_COMMIT; ls -A", workdir=str(repository))
    assert lines == [git(repository, "rev-parse", "HEAD"), "version"]


@pytest.mark.parametrize("how", ["skyignore", "mount"])
async def test_a_job_can_ask_for_its_history(shared, repository, how):
    (repository / ".skyignore").write_text("!.git\n" if how == "skyignore" else "")
    mounts = {"~/sky_workdir/.git": str(repository / ".git")} if how == "mount" else {}
    _, lines = await shared.run("git log --format=%s", workdir=str(repository), file_mounts=mounts)
    assert lines == ["new", "old"]
