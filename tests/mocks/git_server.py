"""Git's own smart HTTP back end, as an origin's handler."""

import base64
import os
import subprocess
from email.parser import BytesParser
from pathlib import Path

from mocks.origin import Reply, Request


class GitServer:
    """Serves /repo.git, which starts with one commit. With `login`, it demands Basic auth."""

    README = "a canary repository"

    def __init__(self, folder: Path, login: str | None = None):
        self._folder = folder
        self._authorization = login and "Basic " + base64.b64encode(login.encode()).decode()
        self._env = {"PATH": os.environ["PATH"], "GIT_DIR": str(folder / "repo.git")}
        self.git("init", "--bare", "--initial-branch=main")
        self.git("config", "http.receivepack", "true")
        first_commit = (
            "commit refs/heads/main\ncommitter Mock <mock@git.test> 0 +0000\ndata 5\nStart\n"
            f"M 644 inline README\ndata {len(self.README)}\n{self.README}\n"
        )
        self.git("fast-import", input=first_commit.encode())

    def git(self, *arguments: str, input: bytes = b"", env: dict[str, str] | None = None) -> bytes:
        return subprocess.run(
            ["git", *arguments], input=input, env=env or self._env, capture_output=True, check=True
        ).stdout

    def __call__(self, request: Request) -> Reply:
        if self._authorization and request.headers["Authorization"] != self._authorization:
            return Reply(status=401, headers={"WWW-Authenticate": 'Basic realm="git"'})
        cgi = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(self._folder),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REQUEST_METHOD": request.method,
            "PATH_INFO": request.path,
            "QUERY_STRING": request.target.partition("?")[2],
            "CONTENT_TYPE": request.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": request.headers.get("Content-Encoding", ""),
            "HTTP_GIT_PROTOCOL": request.headers.get("Git-Protocol", ""),
        }
        head, _, body = self.git("http-backend", input=request.body, env=cgi).partition(b"\r\n\r\n")
        headers = dict(BytesParser().parsebytes(head))
        return Reply(body, int(headers.pop("Status", "200").split()[0]), headers)
