"""The one exception that this package raises on purpose."""

import difflib
from collections.abc import Collection

# Programs depend on these. The kinds up to `mismatch` are those of lungate-volume.
EXIT_STATUSES = {
    "failed": 1, "invalid": 2, "not-found": 3, "exists": 4, "in-use": 5, "unreachable": 6,
    "denied": 7, "unsupported": 8, "no-module": 9, "no-space": 10, "has-snapshots": 11,
    "unsafe": 12, "unfinished": 13, "mismatch": 14,
    "behind": 20, "conflict": 21, "unhealthy": 22, "interrupted": 130,
}


class LungateError(Exception):
    """`kind` is a key of EXIT_STATUSES. The message names the cause, and never holds a secret."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind


def invalid(message: str) -> LungateError:
    return LungateError("invalid", message)


def unknown_name(what: str, name: str, known: Collection[str]) -> str:
    """The message for a name that is none of the known ones."""
    close = difflib.get_close_matches(name.lower(), known, 1)
    return f"unknown {what} {name!r}; " + (
        f"did you mean {close[0]!r}?" if close else f"use {', '.join(known)}")
