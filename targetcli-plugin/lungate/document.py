"""Reading JSON that another program wrote, with errors that say which value is at fault."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from lungate.errors import LungateError, invalid
from lungate.values import format_size

T = TypeVar("T")
# targetcli saves about 10 KiB for each LUN.
MAX_SIZE = 64 << 20


@dataclass(frozen=True)
class Value:
    """`path` leads from the top of `source` to `raw`, which may be a secret and is not quoted."""

    raw: Any
    source: str
    path: tuple[str, ...] = ()

    def error(self, problem: str) -> LungateError:
        return invalid(f"{self.source}: {' > '.join(self.path) or 'the top level'}: {problem}")

    def _expect(self, kind: type[T], name: str) -> T:
        if not isinstance(self.raw, kind):
            raise self.error(f"this should be {name}")
        return self.raw

    def _child(self, key: object, raw: Any) -> Value:
        return Value(raw, self.source, (*self.path, str(key)))

    def __contains__(self, key: str) -> bool:
        return self._expect(dict, "an object").get(key) is not None

    def __getitem__(self, key: str) -> Value:
        if key not in self:
            raise self.error(f"{key!r} is missing")
        return self._child(key, self.raw[key])

    def get(self, key: str, default: Any) -> Value:
        return self[key] if key in self else self._child(key, default)

    def members(self) -> dict[str, Value]:
        return {key: self._child(key, raw) for key, raw in self._expect(dict, "an object").items()}

    def elements(self) -> list[Value]:
        return [self._child(index, raw) for index, raw in enumerate(self._expect(list, "a list"))]

    def text(self) -> str:
        if not self._expect(str, "text").isprintable():
            raise self.error("this holds an unprintable character")
        return str(self.raw)

    def flag(self) -> bool:
        return bool(self._expect(int, "true or false"))

    def parse(self, parser: Callable[[str], T]) -> T:
        """Reads text or a number with one of the parsers of `values`."""
        text = str(self.raw) if isinstance(self.raw, (int, float)) else self.text()
        try:
            return parser(text)
        except LungateError as error:
            raise self.error(str(error)) from None


def load(path: Path) -> Value:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_SIZE + 1)
    except OSError as error:
        raise invalid(f"cannot read {path}: {error.strerror}") from None
    if len(content) > MAX_SIZE:
        raise invalid(f"{path} is larger than {format_size(MAX_SIZE)}")
    try:
        return Value(json.loads(content), str(path))
    except ValueError as error:
        raise invalid(f"{path} is not JSON: {error}") from None
    except RecursionError:
        raise invalid(f"{path} is nested too deeply") from None
