"""`lungate shell`: the installed targetcli, with a /lungate node.

targetcli has no plugin interface, so its root node is replaced in this process alone.
"""

from __future__ import annotations

import inspect
import runpy
import shutil
import sys
from collections.abc import Callable
from typing import Any

import targetcli
from configshell_fb import ExecutionError
from targetcli.ui_node import UINode

from lungate import frontend, render, values
from lungate.commands import COMMANDS, Command, Parameter
from lungate.errors import LungateError
from lungate.exports import Exports
from lungate.model import Export
from lungate.peers import Site

_JSON = Parameter("json", "print the result as JSON")
# Every node has these already.
_RENAMED = {"set": "change"}


class ExportNode(UINode):  # type: ignore[misc]
    """An export. Its commands are those of /lungate."""

    def __init__(self, export: Export, parent: Any) -> None:
        super().__init__(export.name, parent)
        self._export = export

    def summary(self) -> tuple[str, None]:
        luns = ", ".join(f"{lun.volume} ({values.format_size(lun.size)})"
                         for lun in self._export.luns)
        return f"{luns} on {', '.join(self._export.addresses)}", None

    def ui_command_info(self) -> None:
        """Shows the export's target, LUNs and hosts."""
        print(render.summary(self._export))


class LungateNode(UINode):  # type: ignore[misc]
    """Lungate's exports. A command here changes every gateway, and needs no saveconfig."""

    def __init__(self, parent: Any, site: Site = frontend.SITE) -> None:
        super().__init__("lungate", parent)
        self.site = site
        self.refresh()

    def refresh(self) -> None:
        self._children: set[Any] = set()
        for export in Exports(self.site).all()[0] if self.get_root().as_root else []:
            ExportNode(export, self)

    def summary(self) -> tuple[str, None]:
        return f"Exports: {len(self._children)}", None


def _typed(parameter: Parameter, word: str | None) -> frontend.Typed:
    if word is None:
        return None
    if not parameter.value:
        return values.parse_switch(word)
    return word.split(",") if parameter.several else word


def _help(command: Command, parameters: list[Parameter]) -> str:
    lines = [f"{command.help}.", "", "PARAMETERS", "=========="]
    for parameter in parameters:
        form = ("|".join(parameter.choices) or parameter.value or "true|false") + (
            ",..." if parameter.several else "")
        lines += ["", f"{parameter.name}={form}", f"    {parameter.help}"]
    return "\n".join(lines)


def _methods(command: Command) -> tuple[Callable[..., None], Callable[..., list[str]]]:
    """configshell learns a command's parameters from its method's signature."""
    parameters = [*sorted(command.parameters, key=lambda each: not each.required), _JSON]
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    signature = inspect.Signature([inspect.Parameter("self", kind), *(
        inspect.Parameter(each.name, kind,
                          default=inspect.Parameter.empty if each.required else None)
        for each in parameters)])

    def run(node: LungateNode, /, *words: str, **keywords: str) -> None:
        node.assert_root()
        given = signature.bind(node, *words, **keywords).arguments
        try:
            typed = {each.name: _typed(each, given.get(each.name)) for each in parameters}
        except LungateError as misuse:
            raise ExecutionError(str(misuse)) from None
        error = frontend.execute(command, typed, bool(typed["json"]), node.site)
        # /backstores and /iscsi may have changed too.
        node.get_root().refresh()
        if error:
            raise ExecutionError(str(error))

    def complete(node: LungateNode, given: dict[str, str], text: str, current: str) -> list[str]:
        offers = [offer for each in parameters if each.name == current
                  for offer in (frontend.suggestions(each, node.site) if each.value
                                else ["true", "false"])
                  if offer.startswith(text)]
        return [f"{offers[0]} "] if len(offers) == 1 else offers

    run.__signature__ = signature  # type: ignore[attr-defined]
    run.__doc__ = _help(command, parameters)
    return run, complete


for _name, _command in COMMANDS.items():
    _word = _RENAMED.get(_name, _name).replace(" ", "_").replace("-", "_")
    for _prefix, _method in zip(("ui_command_", "ui_complete_"), _methods(_command)):
        setattr(LungateNode, _prefix + _word, _method)


class Root(targetcli.UIRoot):  # type: ignore[misc]
    _lungate: LungateNode | None = None

    def refresh(self) -> None:
        super().refresh()
        # The same node, since the shell may be standing in it.
        if self._lungate:
            self._children.add(self._lungate)
            self._lungate.refresh()
        else:
            self._lungate = LungateNode(self)


def start_targetcli(arguments: list[str]) -> None:
    program = shutil.which("targetcli")
    if not program:
        raise LungateError("failed", "targetcli is not installed")
    targetcli.UIRoot = Root
    sys.argv = [program, *arguments]
    runpy.run_path(program, run_name="__main__")
