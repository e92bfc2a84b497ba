"""Who may log in to an export, and with which secrets."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from lungate.errors import invalid
from lungate.model import Export, Host, Login
from lungate.values import ANY_HOST, parse_host

# The user of a discovery login that the export's hosts also log in with. LIO cannot merely accept
# CHAP there: unless it demands it, it agrees to CHAP and then skips it, and open-iscsi gives up.
_SHARED_USER = "lungate-shared"


def shared_login(export: Export) -> Login | None:
    chap = export.discovery.chap
    return export.discovery if chap and chap.user == _SHARED_USER else None


def with_hosts(export: Export, names: Iterable[str], force: bool) -> Export:
    hosts, shared = dict(export.hosts), shared_login(export)
    for name in map(parse_host, names):
        if name == ANY_HOST and export.chap == "off" and not force:
            raise invalid("without CHAP, 'any' gives the disk to whoever can reach a portal; turn "
                          f"CHAP on, or use 'lungate allow {export.name} any --force'")
        hosts.setdefault(name, Host(shared or Login().for_mode(export.chap, _user(export, name))))
    return replace(export, hosts=hosts)


def with_chap(export: Export, mode: str, new_secrets: bool, others: Iterable[Export]) -> Export:
    if mode == "off" != export.chap and ANY_HOST in export.hosts:
        raise invalid(f"CHAP alone guards {export.name}; deny '{ANY_HOST}' first")
    if shared := shared_login(export):
        return _sharing(replace(export, chap=mode), Login() if new_secrets else shared, others)
    return replace(export, chap=mode, hosts={
        name: replace(host, login=(Login() if new_secrets else host.login).for_mode(
            mode, _user(export, name))) for name, host in export.hosts.items()})


def with_discovery(export: Export, mode: str, others: Iterable[Export]) -> Export:
    """A gateway has one discovery login, so its exports share it."""
    neighbour = _neighbour(export, others)
    for each in (export, neighbour) if mode != "off" else ():
        if each and shared_login(each):
            raise invalid(f"discovery on these gateways has the shared login of {each.name}, and "
                          "a gateway has only one")
    login = (neighbour or export).discovery.for_mode(mode, "lungate-discovery")
    if neighbour and login.chap and login != neighbour.discovery:
        raise invalid(f"{neighbour.name} has the other kind of discovery CHAP on these gateways")
    return replace(export, discovery=login)


def with_shared_login(export: Export, others: list[Export]) -> Export:
    if export.chap == "off":
        raise invalid(f"{export.name} has no login to share; add --chap one-way")
    return _sharing(export, shared_login(_neighbour(export, others) or export) or Login(), others)


def _sharing(export: Export, login: Login, others: Iterable[Export]) -> Export:
    login = login.for_mode(export.chap, _SHARED_USER)
    neighbour = _neighbour(export, others)
    if neighbour and login.chap and login != neighbour.discovery:
        raise invalid(f"a gateway has only one discovery login, and {neighbour.name} keeps "
                      f"another; run 'lungate set {neighbour.name} --discovery-chap off' first")
    return replace(export, discovery=login, hosts={
        name: replace(host, login=login) for name, host in export.hosts.items()})


def _neighbour(export: Export, others: Iterable[Export]) -> Export | None:
    """Another export that has a discovery login on one of these gateways."""
    return next((other for other in others if other.discovery.chap
                 and set(other.addresses) & set(export.addresses)), None)


def _user(export: Export, host: str) -> str:
    return f"lungate-{export.name}" if host == ANY_HOST else host
