"""The command line."""

from __future__ import annotations

import argparse
import difflib
import sys
from typing import NoReturn

from lungate import __version__, frontend
from lungate.commands import COMMANDS, Command, Parameter, Reply
from lungate.errors import EXIT_STATUSES, LungateError, invalid
from lungate.peers import Site

_SHELL_HELP = "Start targetcli with these commands under /lungate"
_HELP_WORDS = ("-h", "--help", "help")


def _option(parameter: Parameter) -> str:
    return "--" + parameter.name.replace("_", "-")


class _Parser(argparse.ArgumentParser):
    def __init__(self, command: Command) -> None:
        super().__init__(f"lungate {command.name}", description=f"{command.help}.",
                         allow_abbrev=False)
        for parameter in command.parameters:
            value = "|".join(parameter.choices) or parameter.value
            if parameter.positional:
                counts = ("+", "*") if parameter.several else (None, "?")
                self.add_argument(parameter.name, metavar=value, help=parameter.help,
                                  nargs=counts[not parameter.required])  # type: ignore[arg-type]
            elif value:
                self.add_argument(_option(parameter), metavar=value, help=parameter.help,
                                  required=parameter.required,
                                  action="append" if parameter.several else "store")
            else:
                self.add_argument(_option(parameter), action="store_true", help=parameter.help)
        self.add_argument("--json", action="store_true", help="print the result or error as JSON")

    def error(self, message: str) -> NoReturn:
        raise invalid(f"{message}; see '{self.prog} --help'")


def _group(word: str) -> list[str]:
    """The commands of two words that begin with this one."""
    return [name for name in COMMANDS if name.startswith(f"{word} ")]


def _overview(word: str) -> str:
    """Of the group that the word names, or else of every command."""
    entries = {name: command.help for name, command in COMMANDS.items()} | {"shell": _SHELL_HELP}
    entries = {name: entries[name] for name in _group(word) or entries}
    return "\n".join(["Usage: lungate COMMAND [--json] [OPTION...]", "",
                      *(f"  {name:17}{text}" for name, text in entries.items()), "",
                      "'lungate COMMAND --help' gives a command's options."])


def _find(words: list[str]) -> tuple[Command, list[str]]:
    """The command that the first words name, and the rest."""
    for length in 1, 2:
        if command := COMMANDS.get(" ".join(words[:length])):
            return command, words[length:]
    close = _group(words[0]) or difflib.get_close_matches(words[0], COMMANDS, 1)
    raise invalid(f"{words[0]!r} is not a whole command; " + (
        f"did you mean {' or '.join(map(repr, close))}?" if close else "see 'lungate --help'"))


def complete(words: list[str], site: Site) -> list[str]:
    """What the last word, which may be empty, could become."""
    *before, last = words
    names = [name.split() for name in [*COMMANDS, "shell"]]
    offers = [name[len(before)] for name in names
              if len(name) > len(before) and name[:len(before)] == before]
    if not offers and any(name == before[:len(name)] for name in names[:-1]):
        parameters = _find(before)[0].parameters
        options = {_option(each): each for each in parameters if not each.positional}
        if before[-1] in options and options[before[-1]].value:
            offers = frontend.suggestions(options[before[-1]], site)
        elif last.startswith("-"):
            offers = [*options, "--json", "--help"]
        else:
            offers = [offer for each in parameters if each.positional
                      for offer in frontend.suggestions(each, site)]
    return sorted({offer for offer in offers if offer.startswith(last)})


def run(arguments: list[str], site: Site = frontend.SITE) -> int:
    if arguments[:1] == ["--complete"]:
        print("\n".join(complete(arguments[1:] or [""], site)))
        return 0
    as_json = "--json" in arguments
    words = [word for word in arguments if word != "--json"] or ["--help"]
    if words[0] in _HELP_WORDS:
        print(_overview(words[-1]))
        return 0
    if _group(words[0]) and len(words) > 1 and words[1] in _HELP_WORDS:
        print(_overview(words[0]))
        return 0
    if words[0] == "--version":
        frontend.show(Reply(f"lungate {__version__}", {"version": __version__}), as_json)
        return 0
    error: LungateError | None = None
    try:
        if words[0] == "shell":
            from lungate.shell import start_targetcli
            start_targetcli(words[1:])
        else:
            command, rest = _find(words)
            typed = vars(_Parser(command).parse_intermixed_args(rest))
            error = frontend.execute(command, typed, as_json, site)
    except LungateError as misuse:
        error = misuse
        frontend.show(Reply(error=error), as_json)
    if error and not as_json:
        print(f"lungate: {error}", file=sys.stderr)
    return EXIT_STATUSES.get(error.kind, 1) if error else 0
