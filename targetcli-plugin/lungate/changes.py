"""What differs between two versions of an export, and the list of changes that a gateway has."""

import hashlib
from collections.abc import Iterator, Mapping

from lungate.model import Export, Login, Lun

# With so many, a list of changes still fits in a backstore's alias and in a volume's record.
MAX_AUTHORS = 24
# The options that choose another volume at the same location.
_NAMING_OPTIONS = ("conf", "snapshot")


def author_token(address: str) -> str:
    return hashlib.sha256(address.encode()).hexdigest()[:8]


def of(export: Export) -> str:
    """`changed_on`, as the handler and lungate-volume take it."""
    return to_text({author_token(address): generation
                    for address, generation in export.changed_on.items()})


def to_text(changes: Mapping[str, int]) -> str:
    return " ".join(f"{author}={generation}" for author, generation in sorted(changes.items()))


def parse(text: str) -> dict[str, int]:
    entries = (entry.partition("=") for entry in text.split())
    return {author: int(generation) for author, _, generation in entries if generation.isdecimal()}


def same_volume(first: str, second: str) -> bool:
    """Whether two addresses differ at most in how the volume is used."""
    def naming(address: str) -> tuple[str, set[str]]:
        location, *options = address.split(";")
        return location, {each for each in options if each.partition("=")[0] in _NAMING_OPTIONS}

    return naming(first) == naming(second)


def same_luns(old: Export, new: Export) -> Iterator[tuple[Lun, Lun]]:
    """The LUNs that hosts take for one disk, as each version has them."""
    by_wwid = {lun.wwid: lun for lun in new.luns}
    return ((lun, by_wwid[lun.wwid]) for lun in old.luns if lun.wwid in by_wwid)


def switches(old: Export, new: Export) -> list[tuple[Lun, Lun]]:
    """Those of them that have another volume."""
    return [(before, after) for before, after in same_luns(old, new)
            if not same_volume(before.volume, after.volume)]


def replaces_backstore(old: Export, new: Export) -> bool:
    """Whether a LUN changes in what LIO fixes as it makes a backstore."""
    fixed = {lun.number: _fixed_part(lun) for lun in old.luns}
    return any(lun.number in fixed and fixed[lun.number] != _fixed_part(lun) for lun in new.luns)


def takes_away(old: Export, new: Export) -> bool:
    """Whether a gateway with the old version would serve something that the new one does not."""
    if new.deleted or new.iqn != old.iqn or _demands_more(old.discovery, new.discovery):
        return True
    if not _portals(old) <= _portals(new) or replaces_backstore(old, new):
        return True
    if not {lun.number for lun in old.luns} <= {lun.number for lun in new.luns}:
        return True
    return any(name not in new.hosts or _demands_more(host.login, new.hosts[name].login)
               or not old.lun_map(host).items() <= new.lun_map(new.hosts[name]).items()
               for name, host in old.hosts.items())


def _fixed_part(lun: Lun) -> tuple[str, str, int]:
    return lun.volume, lun.serial, lun.block_size


def _portals(export: Export) -> set[tuple[str, int, str]]:
    return {(gateway.address, gateway.tag, portal)
            for gateway in export.gateways for portal in gateway.portals}


def _demands_more(old: Login, new: Login) -> bool:
    return new.chap not in (None, old.chap) or new.mutual not in (None, old.mutual)
