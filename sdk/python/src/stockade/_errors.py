"""What the SDK raises."""

from typing import TYPE_CHECKING

import httpx
from httpx_sse import EventSource

if TYPE_CHECKING:
    from ._results import Result


class StockadeError(Exception):
    """The base of every error here. Raised itself when no server can be reached or started."""


class ApiError(StockadeError):
    """The server refused a call. The message has the remedy."""

    def __init__(self, status: int, message: str, code: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.code = code


class Invalid(ApiError):
    """The request or its policy is wrong."""


class Forbidden(ApiError):
    """The key is wrong, or a policy or the operator's ceiling does not allow it."""


class NotFound(ApiError):
    """It does not exist, belongs to another owner, or has ended."""


class Conflict(ApiError):
    """Not in this state: the sandbox is paused, for one."""


class TooMany(ApiError):
    """A quota or a rate was reached."""


class CommandFailed(StockadeError):
    """From `Result.check`."""

    def __init__(self, result: "Result") -> None:
        super().__init__(f"the command exited with {result.exit_code}: {result.stderr[-2000:]}")
        self.result = result


_BY_STATUS: dict[int, type[ApiError]] = {
    400: Invalid,
    401: Forbidden,
    403: Forbidden,
    404: NotFound,
    409: Conflict,
    410: NotFound,
    413: Invalid,
    422: Invalid,
    429: TooMany,
}


def raise_for(reply: httpx.Response) -> None:
    if reply.is_success:
        return
    try:
        if reply.headers.get("content-type", "").startswith("text/event-stream"):
            body = next(EventSource(reply).iter_sse()).json()
            body["message"] = body["error"]
        else:
            body = reply.json()
        message, code = body["message"], body.get("code")
    except (ValueError, KeyError, TypeError, StopIteration):
        message, code = reply.text[:2000] or reply.reason_phrase, None
    raise _BY_STATUS.get(reply.status_code, ApiError)(reply.status_code, message, code)
