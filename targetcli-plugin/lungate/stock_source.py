"""What the configurations that `import` reads have in common."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

from lungate import values
from lungate.errors import LungateError, invalid
from lungate.model import Credentials, Export, Gateway, Host, Login, Lun


@dataclass(frozen=True)
class StockTarget:
    """In `export`, a LUN of size 0 is as large as its volume. `cfgstrings` is by LUN number."""

    export: Export
    cfgstrings: Mapping[int, str]
    warnings: list[str] = field(default_factory=list)


class Source(Protocol):
    def cfgstrings(self) -> dict[str, list[str]]:
        """Those of each iSCSI target's stock backstores, by its IQN."""

    def read(self, name: str, iqn: str) -> StockTarget:
        """One of those targets, as an export of this name."""


def credentials(user: str, secret: str) -> Credentials | None:
    if not user or not secret:
        return None
    try:
        return Credentials(values.parse_credential(user), values.parse_credential(secret))
    except LungateError as error:
        raise invalid(f"change the CHAP login {user!r} first: {error}") from None


def assemble(name: str, iqn: str, gateways: Iterable[Gateway], luns: Iterable[Lun],
             hosts: Mapping[str, Host], *, demands_chap: bool, discovery: Login) -> Export:
    ordered = tuple(sorted(luns, key=lambda lun: lun.number))
    every_lun = {lun.number: lun.number for lun in ordered}
    logins = [host.login for host in hosts.values()]
    # A secret that LIO merely accepted is demanded from now on: never the other way round.
    if demands_chap or any(login.chap for login in logins):
        if without := [host_name for host_name, host in hosts.items() if not host.login.chap]:
            raise invalid(f"{without[0]} has no CHAP login, and an export demands one of all its "
                          "hosts or of none; give it one, or remove it, with the old tools")
        chap = "mutual" if logins and all(login.mutual for login in logins) else "one-way"
    else:
        chap = "off"
    return Export(name, values.parse_iqn(iqn),
                  tuple(sorted(gateways, key=lambda gateway: gateway.tag)), ordered,
                  {host_name: Host(host.login) if host.luns == every_lun else host
                   for host_name, host in hosts.items()}, chap, discovery=discovery)
