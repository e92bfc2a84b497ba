"""From the stock handlers' names for a volume, one on each gateway, to one address for all."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from urllib.parse import quote

_ENGINES = {"glfs": "gluster", "rbd": "rbd"}
# Lungate keeps its own deadlines.
_DROPPED_OPTIONS = ("tcmur_cmd_time_out", "osd_op_timeout")
DEFAULT_CLIENT = "admin"


def is_stock(cfgstring: str) -> bool:
    return cfgstring.partition("/")[0] in _ENGINES


def volume_address(cfgstring: str) -> str:
    """The stock handlers name a volume as we do, but without escapes."""
    location, *options = cfgstring.split(";")
    handler, _, rest = location.partition("/")
    return ";".join([f"{_ENGINES[handler]}/{quote(rest, safe='/@')}", *(
        quote(option, safe="/=") for option in options
        if option and option.partition("=")[0] not in _DROPPED_OPTIONS)])


def client_id(cfgstring: str) -> str:
    return next((option.removeprefix("id=") for option in cfgstring.split(";")[1:]
                 if option.startswith("id=")), DEFAULT_CLIENT)


def shared_address(cfgstring: str, gateways: Sequence[str], client_ids: Iterable[str]) -> str:
    """`client_ids` are the cephx clients that the gateways have been using."""
    address = volume_address(cfgstring)
    if address.startswith("rbd/"):
        return _with_clients(address, {client_id(cfgstring), *client_ids})
    return _with_servers(address, gateways)


def _with_clients(address: str, ids: set[str]) -> str:
    if len(ids) == 1:
        return address
    # A gateway may have the administrator's key besides its own.
    ordered = sorted(ids, key=lambda id: (id == DEFAULT_CLIENT, id))
    kept = [part for part in address.split(";") if not part.startswith("id=")]
    return ";".join([*kept, "ids=" + "+".join(quote(id, safe="") for id in ordered)])


def _with_servers(address: str, gateways: Sequence[str]) -> str:
    """gluster-block gives each gateway its own address as the server.

    With one of those alone, no gateway could open the volume while that one is down.
    """
    volume, _, rest = address.partition("@")
    server, _, path = rest.partition("/")
    servers = [quote(gateway) for gateway in gateways]
    return f"{volume}@{'+'.join(servers)}/{path}" if server in servers else address
