"""Single values as people type them. Each parser returns the usual form, or names the fault."""

import ipaddress
import re
from functools import lru_cache

from lungate.errors import invalid

ISCSI_PORT = 3260
ANY_HOST = "any"
_EXAMPLE_IQN = "iqn.2027-01.com.example:host1"
_PREFIXES = "KMGTPE"


def parse_size(text: str) -> int:
    """The rules of lungate-volume: every unit is a power of 1024, and 10GB is refused."""
    match = re.fullmatch(r"([0-9]{1,20})(?:\.([0-9]{1,20}))? ?(?:B|bytes|(?i:([KMGTPE])(iB?|B)?))?",
                         text, re.ASCII)
    if not match:
        raise invalid(f"{text!r} is not a size; write it like 10G, 1.5TiB or 1048576")
    whole, decimals, prefix, suffix = match.groups("")
    prefix = prefix.upper()
    if suffix.upper() == "B":
        raise invalid(f"{text!r} is ambiguous, since {prefix}B may count in 1000s or in 1024s; "
                      f"write {prefix}iB, or give bytes")
    shift = 10 * (_PREFIXES.index(prefix) + 1) if prefix else 0
    size, remainder = divmod(int(whole + decimals) << shift, 10 ** len(decimals))
    if remainder or (decimals and not prefix):
        raise invalid(f"{text!r} is not a whole number of bytes; use a smaller unit")
    if size >= 1 << 63:
        raise invalid(f"{text!r} is too large; a size must be under 8 EiB")
    return int(size)


def format_size(size: int) -> str:
    """Exact, so that parse_size() gives it back."""
    for power in range(len(_PREFIXES), 0, -1):
        if size and size % (1 << 10 * power) == 0:
            return f"{size >> 10 * power}{_PREFIXES[power - 1]}"
    return str(size)


def parse_number(text: str, low: int = 0, high: int = (1 << 63) - 1) -> int:
    if not re.fullmatch(r"[0-9]{1,19}", text) or not low <= int(text) <= high:
        raise invalid(f"{text!r} is not a whole number from {low} to {high}")
    return int(text)


def parse_lun_number(text: str) -> int:
    return parse_number(text, 0, 255)


def parse_switch(text: str) -> bool:
    if text.lower() not in ("true", "yes", "on", "false", "no", "off"):
        raise invalid(f"{text!r} is neither true nor false")
    return text.lower() in ("true", "yes", "on")


def is_name(text: str) -> bool:
    """An export's name becomes part of file names, backstores and an IQN."""
    return bool(re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,62}", text))


def parse_name(text: str) -> str:
    if not is_name(text):
        raise invalid(f"{text!r} cannot name an export: use up to 63 letters, digits, dashes and "
                      "underscores, beginning with a letter or digit")
    return text


def _listable_form(name: str) -> str | None:
    """Another name for one that LIO takes and rtslib does not."""
    if re.fullmatch(r"naa\.([0-9a-f]{32}|[0346-9a-f][0-9a-f]{15})", name):
        return _EXAMPLE_IQN
    match = re.fullmatch(r"(iqn\.[0-9]{4}-[01][0-9]\.)([a-z0-9._-]+)(:[a-z0-9._:-]*)?", name)
    if not match:
        return None
    date, domain, rest = match.groups("")
    # rtslib wants one more dot after the date's, and no underscore.
    if "." not in domain + rest:
        domain += ".local"
    better = (date + domain + rest).replace("_", "-")
    return None if better == name else better


def parse_iqn(text: str) -> str:
    """iSCSI names have no case, and LIO keeps them in lower case."""
    name = text.lower()
    if better := _listable_form(name):
        raise invalid(f"targetcli and rtslib reject the name {text!r}, and fail to list or save a "
                      "target that has it. Change it (on a Linux host, in "
                      f"/etc/iscsi/initiatorname.iscsi) to one like {better}")
    if len(name) > 223 or not text.isascii() or not re.fullmatch(
            r"iqn\.[0-9]{4}-[01][0-9]\.[a-z0-9.:-]+\.[a-z0-9.:-]+"
            r"|eui\.[0-9a-f]{16}|naa\.[125][0-9a-f]{15}", name):
        raise invalid(f"{text!r} is not an iSCSI name like {_EXAMPLE_IQN}, made of letters, "
                      "digits, dots, dashes and colons")
    return name


def parse_host(text: str) -> str:
    return ANY_HOST if text.lower() == ANY_HOST else parse_iqn(text)


@lru_cache
def parse_address(text: str) -> str:
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        raise invalid(f"{text!r} is not an IP address") from None
    if "%" in text:
        raise invalid(f"{text!r} has a zone, which LIO cannot use; give a routable address")
    return str(address)


def format_portal(address: str, port: int = ISCSI_PORT) -> str:
    return f"[{address}]:{port}" if ":" in address else f"{address}:{port}"


def split_portal(text: str) -> tuple[str, int]:
    """Takes ADDRESS, ADDRESS:PORT or [ADDRESS]:PORT."""
    match = re.fullmatch(r"\[(.*)\](?::(.*))?", text) or re.fullmatch(r"([^:]*):([^:]*)", text)
    address, port = (match[1], match[2]) if match else (text, None)
    return parse_address(address), ISCSI_PORT if port is None else parse_number(port, 1, 65535)


def parse_portal(text: str) -> str:
    return format_portal(*split_portal(text))


def is_wildcard(address: str) -> bool:
    return address in ("0.0.0.0", "::")


def parse_serial(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,200}", text) or not re.search("[0-9A-Fa-f]", text):
        raise invalid(f"{text!r} is not a serial; use a UUID, as uuidgen prints")
    return text


def parse_credential(text: str) -> str:
    """A CHAP user or secret. The kernel takes any value that begins with NULL for none."""
    if not re.fullmatch(r"[!-~]{1,255}", text) or text.startswith("NULL"):
        raise invalid("use up to 255 printable ASCII characters, without spaces, and do not begin "
                      "with NULL")
    return text
