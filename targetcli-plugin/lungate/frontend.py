"""What the command line and the targetcli node share: running a command on what was typed."""

from __future__ import annotations

import json
import sys
from collections.abc import Mapping
from typing import Any, Union

from lungate.commands import EXPORT, Command, Context, Parameter, Reply
from lungate.errors import LungateError, invalid
from lungate.exports import Exports
from lungate.peers import Site

Typed = Union[str, list[str], bool, None]


def _value(parameter: Parameter, typed: Typed) -> Any:
    def parse(text: str) -> Any:
        if not text:
            raise invalid(f"{parameter.name} is empty")
        if parameter.choices and text not in parameter.choices:
            raise invalid(f"{parameter.name} is one of {', '.join(parameter.choices)}")
        return parameter.parse(text)

    if not parameter.value:
        return bool(typed)
    if isinstance(typed, list):
        return list(map(parse, typed))
    if isinstance(typed, str):
        return parse(typed)
    return [] if parameter.several else parameter.default


def show(reply: Reply, as_json: bool) -> None:
    """All but the error's message as text, which each front end tells in its own way."""
    if as_json:
        error = reply.error
        print(json.dumps({
            **reply.data, "ok": not error, "warnings": reply.warnings,
            **({"error": {"kind": error.kind, "message": str(error)}} if error else {})}),
            flush=True)
        return
    if reply.text:
        print(reply.text.rstrip("\n"), flush=True)
    for warning in reply.warnings:
        print(f"warning: {warning}", file=sys.stderr)


def _show_progress(text: str) -> None:
    if sys.stderr.isatty():
        print(f"{text}...", file=sys.stderr)


SITE = Site(progress=_show_progress)


def execute(command: Command, typed: Mapping[str, Typed], as_json: bool,
            site: Site) -> LungateError | None:
    try:
        reply = command.run(Context(site, lambda reply: show(reply, as_json)), **{
            parameter.name: _value(parameter, typed.get(parameter.name))
            for parameter in command.parameters})
    except LungateError as error:
        reply = Reply(error=error)
    except PermissionError as error:
        reply = Reply(error=LungateError("denied", f"{error}; run it as root"))
    except OSError as error:
        reply = Reply(error=LungateError("failed", str(error)))
    except KeyboardInterrupt:
        reply = Reply(error=LungateError("interrupted", "interrupted; it is safe to run it again"))
    show(reply, as_json)
    return reply.error


def suggestions(parameter: Parameter, site: Site) -> list[str]:
    """Values to offer in completion."""
    if parameter.value != EXPORT:
        return list(parameter.choices)
    try:
        return [export.name for export in Exports(site).all()[0]]
    except PermissionError:
        return []
