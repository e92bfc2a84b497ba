"""`lungate agent`: this machine's Node, for a command on another that has come in over ssh.

A request is a line of JSON, and so is its answer. Nothing that a user typed is on ssh's command
line, where a shell would read it.
"""

from __future__ import annotations

import json
import signal
import sys

from lungate.errors import LungateError
from lungate.node import Node, dispatch

# The caller sends an empty line every few seconds. One that has lost power closes nothing, and
# must not keep this machine's lock.
SILENCE_LIMIT = 60


def serve(node: Node | None = None) -> int:
    node = node or Node()
    while True:
        signal.alarm(SILENCE_LIMIT)
        line = sys.stdin.readline()
        signal.alarm(0)
        if not line.endswith("\n"):
            return 0
        if line.strip():
            request = json.loads(line)
            try:
                answer = {"result": dispatch(node, request["method"], request["arguments"])}
            except LungateError as error:
                answer = {"error": {"kind": error.kind, "message": str(error)}}
            print(json.dumps(answer), flush=True)
