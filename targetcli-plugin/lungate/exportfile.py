"""The export file: docs/export-files.md.

Every scalar is read as text and given meaning by its key, so YAML's own guesses (0123 is octal,
`off` is false) never apply.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import yaml

from lungate import values
from lungate.errors import LungateError, invalid, unknown_name
from lungate.model import Credentials, Export, Fault, Gateway, Host, Login, Lun, validate

VERSION = 1
_LOGIN_KEYS = ("user", "secret", "mutual_user", "mutual_secret")
_MAX_TAG = 65535
MAX_BYTES = 1 << 20
TOO_LARGE = f"the file is larger than {values.format_size(MAX_BYTES)}, the limit for an export"
_MAX_DEPTH = 16
_MAX_VALUES = 100_000
_MAX_VALUE_LENGTH = 1024
# With a reason after it, this stands for a file that was not read. No release takes it for YAML.
UNREAD = "\0unread: "

T = TypeVar("T")


class _Value:
    """A node of the document, which knows where it is."""

    def __init__(self, node: yaml.Node, file: str, key: str = "") -> None:
        self.node, self.file, self.key = node, file, key

    def error(self, message: str) -> LungateError:
        about = f"{self.key}: " if self.key else ""
        return invalid(f"{self.file}:{self.node.start_mark.line + 1}: {about}{message}")

    @property
    def is_empty(self) -> bool:
        return not self.node.value and self.node.tag.startswith("tag:yaml.org")

    def read(self, parse: Callable[[str], T]) -> T:
        if not isinstance(self.node, yaml.ScalarNode):
            raise self.error("expected a single value; put quotes around one with brackets")
        if not self.node.value or not self.node.tag.startswith("tag:yaml.org"):
            raise self.error("the value is missing; put quotes around one that begins with "
                             "punctuation")
        try:
            return parse(self.node.value)
        except LungateError as error:
            raise self.error(str(error)) from None

    def items(self) -> list["_Value"]:
        if not isinstance(self.node, yaml.SequenceNode) and not self.is_empty:
            raise self.error("expected a list, with a dash before each entry")
        return [_Value(node, self.file, self.key) for node in self.node.value]

    def pairs(self) -> Iterator[tuple["_Value", "_Value"]]:
        if not isinstance(self.node, yaml.MappingNode) and not self.is_empty:
            raise self.error("expected lines of the form 'key: value'")
        for key, value in self.node.value:
            name = key.value if isinstance(key, yaml.ScalarNode) else ""
            yield _Value(key, self.file), _Value(value, self.file, name)

    def read_map(self, parse_key: Callable[[str], T],
                 parse_value: Callable[[str], int]) -> dict[T, int]:
        result = {}
        for key, value in self.pairs():
            if key.read(parse_key) in result:
                raise key.error(f"{value.key} appears twice")
            result[key.read(parse_key)] = value.read(parse_value)
        return result

    def follow(self, where: tuple[str | int, ...]) -> "_Value":
        """As far as the document goes along a Fault's way."""
        if where and isinstance(where[0], int):
            return self.items()[where[0]].follow(where[1:])
        for _, value in self.pairs() if where else ():
            if value.key == where[0]:
                return value.follow(where[1:])
        return self


class _Fields:
    def __init__(self, mapping: _Value, *keys: str) -> None:
        self.mapping = mapping
        self.given: dict[str, _Value] = {}
        for key, value in mapping.pairs():
            name = key.read(str)
            if name not in keys:
                raise key.error(unknown_name("key", name, keys))
            if name in self.given:
                raise key.error(f"{name} appears twice")
            self.given[name] = value

    def need(self, key: str, parse: Callable[[str], T]) -> T:
        if key not in self.given:
            raise self.mapping.error(f"{key} is missing")
        return self.given[key].read(parse)

    def get(self, key: str, parse: Callable[[str], T], default: T) -> T:
        return self.need(key, parse) if key in self.given else default

    def items(self, key: str) -> list[_Value]:
        return self.given[key].items() if key in self.given else []


def _parse_tag(text: str) -> int:
    return values.parse_number(text, 1, _MAX_TAG)


def _read_login(fields: _Fields) -> Login:
    def credentials(user: str, secret: str) -> Credentials | None:
        if user not in fields.given and secret not in fields.given:
            return None
        return Credentials(fields.need(user, values.parse_credential),
                           fields.need(secret, values.parse_credential))

    return Login(credentials(*_LOGIN_KEYS[:2]), credentials(*_LOGIN_KEYS[2:]))


def _read_gateway(entry: _Value) -> Gateway:
    fields = _Fields(entry, "address", "tag", "portals")
    address = fields.need("address", values.parse_address)
    portals = tuple(portal.read(values.parse_portal) for portal in fields.items("portals"))
    return Gateway(address, fields.need("tag", _parse_tag),
                   portals or (values.format_portal(address),))


def _read_lun(entry: _Value) -> Lun:
    fields = _Fields(entry, "number", "volume", "size", "serial", "block_size", "preferred")
    return Lun(fields.need("number", values.parse_lun_number), fields.need("volume", str),
               fields.need("size", values.parse_size), fields.need("serial", values.parse_serial),
               fields.get("block_size", values.parse_size, 512),
               fields.get("preferred", values.parse_address, None))


def _read_hosts(entries: list[_Value]) -> dict[str, Host]:
    hosts: dict[str, Host] = {}
    for entry in entries:
        if isinstance(entry.node, yaml.ScalarNode):
            name, host = entry.read(values.parse_host), Host()
        else:
            fields = _Fields(entry, "name", "luns", *_LOGIN_KEYS)
            name, luns = fields.need("name", values.parse_host), fields.given.get("luns")
            if luns and name == values.ANY_HOST:
                raise luns.error("only a named host can have LUNs of its own")
            host = Host(_read_login(fields),
                        luns.read_map(values.parse_lun_number, values.parse_lun_number)
                        if luns else None)
        if name in hosts:
            raise entry.error(f"{name} appears twice")
        hosts[name] = host
    return hosts


def _check_limits(text: str, file: str) -> None:
    """Before a tree is built: PyYAML recurses in C, and aliases multiply what there is to read."""
    count = 0
    anchored: dict[str | None, int] = {}
    # For each list or mapping that has not ended, its anchor and the count before it.
    enclosing: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, Loader=yaml.CSafeLoader):  # type: ignore[no-untyped-call]
        where = f"{file}:{event.start_mark.line + 1}"
        if isinstance(event, yaml.CollectionStartEvent):
            enclosing.append((event.anchor, count))
            # An alias to what it is part of has no end.
            anchored[event.anchor] = _MAX_VALUES
            count += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = enclosing.pop()
            anchored[anchor] = count - before
        elif isinstance(event, yaml.AliasEvent):
            count += anchored.get(event.anchor, 1)
        elif isinstance(event, yaml.ScalarEvent):
            count += 1
            if len(event.value) > _MAX_VALUE_LENGTH:
                raise invalid(f"{where}: a value has at most {_MAX_VALUE_LENGTH} characters")
        if len(enclosing) > _MAX_DEPTH:
            raise invalid(f"{where}: this is nested more than {_MAX_DEPTH} deep")
        if count > _MAX_VALUES:
            raise invalid(f"{where}: a file has at most {_MAX_VALUES} values, counting those that "
                          "aliases repeat")


def _compose(text: str, file: str) -> _Value:
    if text.startswith(UNREAD):
        raise invalid(f"{file}: {text.removeprefix(UNREAD)}")
    if len(text) > MAX_BYTES:
        raise invalid(f"{file}: {TOO_LARGE}")
    # PyYAML's own messages quote the line, which may hold a secret.
    try:
        _check_limits(text, file)
        node = yaml.compose(text, Loader=yaml.CSafeLoader)  # type: ignore[no-untyped-call]
    except yaml.MarkedYAMLError as error:
        if "\N{NO-BREAK SPACE}" in text:
            line = text.partition("\N{NO-BREAK SPACE}")[0].count("\n") + 1
            raise invalid(f"{file}:{line}: replace the no-break space with a plain one") from None
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise invalid(f"{file}:{line}: this is not YAML: {error.problem}") from None
    except yaml.reader.ReaderError as error:
        line = text.encode()[:error.position].count(b"\n") + 1
        raise invalid(f"{file}:{line}: {error.reason}; save the file as plain UTF-8") from None
    if node is None:
        raise invalid(f"{file}:1: the file is empty")
    return _Value(node, file)


def parse(name: str, text: str, file: str) -> Export:
    """`file` is for messages."""
    root = _compose(text, file)
    # First, since a later version may have keys that this one does not know.
    version = root.follow(("version",))
    if version is root or version.read(values.parse_number) != VERSION:
        raise version.error(f"this Lungate reads files with 'version: {VERSION}'")
    fields = _Fields(root, "version", "iqn", "gateways", "luns", "hosts", "chap", "discovery",
                     "deleted", "generation", "changed_on", "former_gateways", "last_tag")
    discovery, changed_on = fields.given.get("discovery"), fields.given.get("changed_on")
    export = Export(
        name=name,
        iqn=fields.need("iqn", values.parse_iqn),
        gateways=tuple(map(_read_gateway, fields.items("gateways"))),
        luns=tuple(map(_read_lun, fields.items("luns"))),
        hosts=_read_hosts(fields.items("hosts")),
        chap=fields.get("chap", str.lower, "off"),
        discovery=_read_login(_Fields(discovery, *_LOGIN_KEYS)) if discovery else Login(),
        deleted=fields.get("deleted", values.parse_switch, False),
        generation=fields.get("generation", values.parse_number, 0),
        changed_on=(changed_on.read_map(values.parse_address, values.parse_number)
                    if changed_on else {}),
        former_gateways=tuple(entry.read(values.parse_address)
                              for entry in fields.items("former_gateways")),
        last_tag=fields.get("last_tag", values.parse_number, 0))
    try:
        validate(export)
    except Fault as fault:
        raise root.follow(fault.where).error(str(fault)) from None
    return export


def to_document(export: Export, *, secrets: bool) -> dict[str, Any]:
    """The file's content as plain values, with sizes in bytes."""
    def login_fields(login: Login) -> dict[str, Any]:
        fields = {}
        for prefix, credentials in ("", login.chap), ("mutual_", login.mutual):
            if credentials:
                fields[f"{prefix}user"] = credentials.user
                fields[f"{prefix}secret"] = credentials.secret if secrets else "(hidden)"
        return fields

    def host_fields(name: str, host: Host) -> dict[str, Any]:
        fields: dict[str, Any] = {"name": name, **login_fields(host.login)}
        return fields if host.luns is None else {**fields, "luns": dict(host.luns)}

    document = {
        "version": VERSION,
        "iqn": export.iqn,
        "gateways": [{"address": gateway.address, "tag": gateway.tag,
                      "portals": list(gateway.portals)} for gateway in export.gateways],
        "luns": [{"number": lun.number, "volume": lun.volume, "size": lun.size,
                  "serial": lun.serial, "block_size": lun.block_size,
                  **({"preferred": lun.preferred} if lun.preferred else {})}
                 for lun in export.luns],
        "chap": export.chap,
        "hosts": [host_fields(name, host) for name, host in export.hosts.items()],
    }
    optional = {"discovery": login_fields(export.discovery), "deleted": export.deleted,
                "generation": export.generation, "changed_on": dict(export.changed_on),
                "former_gateways": list(export.former_gateways), "last_tag": export.last_tag}
    return document | {key: value for key, value in optional.items() if value}


def dump(export: Export, *, secrets: bool = True) -> str:
    document = to_document(export, secrets=secrets)
    for lun in document["luns"]:
        lun["size"] = values.format_size(lun["size"])
    return str(yaml.dump(document, Dumper=yaml.CSafeDumper, sort_keys=False, width=1000))
