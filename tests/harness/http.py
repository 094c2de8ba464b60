"""One HTTP exchange made with curl, parsed so that tests can look at all of it."""

import json
import shlex
from dataclasses import dataclass
from email import message_from_string
from email.message import Message

from harness.process import Shell


@dataclass
class Answer:
    status: int
    headers: Message
    body: str

    def refused(self) -> dict:
        """Asserts that this is Stockade's refusal, naming its rule, and returns its body."""
        assert self.status == 403, self
        refusal = json.loads(self.body)
        assert self.headers["x-stockade-rule"] in self.body, self
        return refusal


def curl(shell: Shell, *arguments: str) -> Answer:
    """Some HTTP reply must come back."""
    output = shell.do(shlex.join(["curl", "-sS", "--include", *arguments])).ok().stdout
    head, _, body = output.partition("\r\n\r\n")
    status_line, _, headers = head.partition("\r\n")
    return Answer(int(status_line.split()[1]), message_from_string(headers), body)
