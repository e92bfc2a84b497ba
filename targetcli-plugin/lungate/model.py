"""What an export is. Values alone: nothing here touches a machine."""

from __future__ import annotations

import re
import secrets
import string
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from lungate.errors import LungateError, invalid
from lungate.values import format_size, is_wildcard, split_portal

CHAP_MODES = ("off", "one-way", "mutual")
BLOCK_SIZES = (512, 1024, 2048, 4096)
# As many port groups as the handler reports.
MAX_GATEWAYS = 32


@dataclass(frozen=True)
class Credentials:
    user: str
    secret: str = field(repr=False)


@dataclass(frozen=True)
class Login:
    """`chap` proves the host to the gateway, and `mutual` the gateway to the host."""

    chap: Credentials | None = None
    mutual: Credentials | None = None

    def for_mode(self, mode: str, user: str) -> "Login":
        """Keeps the credentials that a CHAP mode needs, and generates those that are missing."""
        def generate(user: str) -> Credentials:
            # Windows takes 12 to 16 characters. Without capitals, none begins with NULL.
            alphabet = string.ascii_lowercase + string.digits
            return Credentials(user, "".join(secrets.choice(alphabet) for _ in range(16)))

        return Login((self.chap or generate(user)) if mode != "off" else None,
                     (self.mutual or generate("lungate")) if mode == "mutual" else None)


@dataclass(frozen=True)
class Host:
    login: Login = Login()
    # The number that the host sees, to the export's own. None: every LUN, under its own number.
    luns: Mapping[int, int] | None = None


@dataclass(frozen=True)
class Gateway:
    """`tag` numbers both its portal group and its ALUA group, and is never given out again."""

    address: str
    tag: int
    portals: tuple[str, ...]


@dataclass(frozen=True)
class Lun:
    number: int
    volume: str
    size: int
    serial: str
    block_size: int = 512
    preferred: str | None = None

    @property
    def wwid(self) -> str:
        """As a Linux host names the disk: tcmu-runner's rule, which the handler keeps."""
        return "36001405" + re.sub("[^0-9a-f]", "", self.serial.lower())[:25].ljust(25, "0")


@dataclass(frozen=True)
class Export:
    name: str
    iqn: str
    gateways: tuple[Gateway, ...]
    # Those of a deleted export are the ones whose volumes have yet to be released.
    luns: tuple[Lun, ...]
    hosts: Mapping[str, Host] = field(default_factory=dict)
    chap: str = "off"
    discovery: Login = Login()
    deleted: bool = False
    generation: int = 0
    # For each gateway, the last generation that was first stored there: a version vector.
    changed_on: Mapping[str, int] = field(default_factory=dict)
    former_gateways: tuple[str, ...] = ()
    last_tag: int = 0

    @property
    def addresses(self) -> list[str]:
        return [gateway.address for gateway in self.gateways]

    def backstore(self, lun: Lun) -> str:
        return f"{self.name}.{lun.number}"

    def lun(self, number: int | None) -> Lun:
        """Without a number, the only LUN."""
        matches = [lun for lun in self.luns if number in (None, lun.number)]
        if len(matches) == 1:
            return matches[0]
        numbers = ", ".join(str(lun.number) for lun in self.luns)
        if matches:
            raise invalid(f"{self.name} has LUNs {numbers}; choose one with --lun")
        raise LungateError("not-found", f"{self.name} has no LUN {number}, only {numbers}")

    def lun_map(self, host: Host) -> Mapping[int, int]:
        return {lun.number: lun.number for lun in self.luns} if host.luns is None else host.luns

    def supersedes(self, other: "Export") -> bool:
        if self.generation > other.generation and self._includes(other):
            return True
        # Of two changes made apart, a deletion stands.
        return (self.deleted and not other.deleted and self.iqn == other.iqn
                and not (other.generation > self.generation and other._includes(self)))

    def _includes(self, other: "Export") -> bool:
        return all(self.changed_on.get(address, 0) >= generation
                   for address, generation in other.changed_on.items())


class Fault(LungateError):
    """An export contradicts itself. `where` is the way to the value, in the terms of its file."""

    def __init__(self, message: str, *where: str | int) -> None:
        super().__init__("invalid", message)
        self.where = where


def check_size(size: int, block_size: int, *where: str | int) -> None:
    if not size or size % block_size:
        raise Fault(f"{format_size(size)} is not a positive multiple of the block size, "
                    f"{block_size}", *where)
    if size < 1 << 20:
        raise Fault(f"a size of {size} bytes is under 1M; is its unit missing?", *where)


def validate(export: Export) -> None:
    _validate_gateways(export)
    _validate_luns(export)
    _validate_hosts(export)


def _require_distinct(values: Iterable[object], what: str, section: str) -> None:
    seen = set()
    for index, value in enumerate(values):
        if value in seen:
            raise Fault(f"{what} {value} appears twice", section, index)
        seen.add(value)


def _validate_gateways(export: Export) -> None:
    gateways = export.gateways
    if not 1 <= len(gateways) <= MAX_GATEWAYS:
        raise Fault(f"an export has 1 to {MAX_GATEWAYS} gateways", "gateways")
    _require_distinct(export.addresses, "gateway", "gateways")
    _require_distinct((gateway.tag for gateway in gateways), "tag", "gateways")
    portals = Counter(portal for gateway in gateways for portal in gateway.portals)
    for index, gateway in enumerate(gateways):
        if is_wildcard(gateway.address):
            raise Fault(f"{gateway.address} is no machine's address", "gateways", index)
        for portal in gateway.portals:
            if portals[portal] > 1:
                raise Fault(f"portal {portal} appears twice", "gateways", index)
            if len(gateways) > 1 and is_wildcard(split_portal(portal)[0]):
                raise Fault(f"with several gateways a portal needs a gateway's own address, not "
                            f"{portal}", "gateways", index)


def _validate_luns(export: Export) -> None:
    if not export.luns and not export.deleted:
        raise Fault("an export has at least one LUN", "luns")
    _require_distinct((lun.number for lun in export.luns), "LUN", "luns")
    _require_distinct((lun.wwid for lun in export.luns), "WWID", "luns")
    for index, lun in enumerate(export.luns):
        if lun.block_size not in BLOCK_SIZES:
            raise Fault("the block size is 512, 1024, 2048 or 4096", "luns", index, "block_size")
        check_size(lun.size, lun.block_size, "luns", index, "size")
        if lun.preferred and lun.preferred not in export.addresses:
            raise Fault(f"{lun.preferred} is not one of the export's gateways",
                        "luns", index, "preferred")


def _validate_hosts(export: Export) -> None:
    if export.chap not in CHAP_MODES:
        raise Fault(f"chap is one of {', '.join(CHAP_MODES)}", "chap")
    if export.discovery.mutual and not export.discovery.chap:
        raise Fault("a mutual secret needs a secret too", "discovery")
    numbers = {lun.number for lun in export.luns}
    for index, (name, host) in enumerate(export.hosts.items()):
        login = host.login
        # LIO demands CHAP of a whole portal group, or of nobody in it.
        if export.chap == "off" and (login.chap or login.mutual):
            raise Fault(f"{name} has a secret, which 'chap: off' would not ask for; write "
                        "'chap: one-way' or 'chap: mutual'", "hosts", index)
        if export.chap != "off" and not login.chap:
            raise Fault(f"{name} needs a user and a secret, since chap is on", "hosts", index)
        if export.chap == "mutual" and not login.mutual:
            raise Fault(f"{name} needs a mutual_user and a mutual_secret", "hosts", index)
        if login.chap and login.mutual and login.chap.secret == login.mutual.secret:
            raise Fault(f"the two secrets of {name} must differ", "hosts", index)
        seen = list(export.lun_map(host).values())
        if not numbers.issuperset(seen) or len(set(seen)) < len(seen):
            raise Fault(f"{name} is given a LUN twice, or one that the export lacks",
                        "hosts", index, "luns")
