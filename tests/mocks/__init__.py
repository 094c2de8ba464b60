"""Stand-ins for the outside world. Each one records what reaches it."""

from mocks.internet import Internet
from mocks.origin import Origin, Reply, Request

__all__ = ["Internet", "Origin", "Reply", "Request"]
