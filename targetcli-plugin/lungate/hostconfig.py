"""What a host needs in order to use an export."""

from __future__ import annotations

import shlex

from lungate.access import shared_login
from lungate.errors import LungateError, invalid
from lungate.lio import QUEUE_DEPTH
from lungate.model import Export, Host, Lun
from lungate.values import ANY_HOST, format_portal, is_wildcard, parse_host, split_portal

FORMATS = ("script", "multipath", "ovirt", "libvirt")


def device_path(lun: Lun) -> str:
    """The same whatever multipath's own names are."""
    return f"/dev/disk/by-id/dm-uuid-mpath-{lun.wwid}"


def portals(export: Export) -> dict[str, int]:
    """The addresses that hosts connect to, and the tag of each."""
    found = {}
    for gateway in export.gateways:
        for address, port in map(split_portal, gateway.portals):
            found[format_portal(gateway.address if is_wildcard(address) else address, port)] = (
                gateway.tag)
    return found


def render(export: Export, format: str = "script", host: str | None = None) -> str:
    """`host` matters where hosts differ in their secrets or LUNs."""
    if format == "script":
        return _script(export, choose_host(export, host))
    luns = _luns_of(export, choose_host(export, host)) if host else list(export.luns)
    if format == "libvirt":
        return _libvirt(luns)
    return _multipath(export, luns, queue=format != "ovirt")


def warnings(export: Export, format: str) -> list[str]:
    if format == "ovirt" and export.chap != "off" and not shared_login(export):
        return ["oVirt uses one CHAP login on every host and in discovery; run "
                f"'lungate set {export.name} --shared-login'"]
    return []


def choose_host(export: Export, name: str | None) -> Host:
    if name:
        if host := export.hosts.get(parse_host(name)) or export.hosts.get(ANY_HOST):
            return host
        raise LungateError("not-found", f"{name} is not allowed; see 'lungate allow'")
    hosts = list(export.hosts.values())
    if not hosts:
        raise LungateError("not-found", f"no host may use {export.name} yet; see 'lungate allow'")
    if any(host != hosts[0] for host in hosts):
        raise invalid(f"say which host this is for, with --host: {', '.join(export.hosts)}")
    return hosts[0]


def _luns_of(export: Export, host: Host) -> list[Lun]:
    return [export.lun(number) for number in export.lun_map(host).values()]


def _multipath(export: Export, luns: list[Lun], *, queue: bool) -> str:
    """oVirt relies on I/O failing in the end, so it keeps its own no_path_retry."""
    settings = ["path_grouping_policy group_by_prio", "prio alua", "failback immediate",
                *(["no_path_retry queue"] if queue else [])]
    lines = [f"# The disks of the Lungate export {export.name}", "multipaths {"]
    for lun in luns:
        lines += ["    multipath {", f"        wwid {lun.wwid}",
                  *(f"        {line}" for line in settings), "    }"]
    return "\n".join([*lines, "}", ""])


def _libvirt(luns: list[Lun]) -> str:
    from xml.etree import ElementTree

    disks = []
    for index, lun in enumerate(luns, 1):
        # From vdb on: vda is the guest's own.
        letters = (chr(ord("a") + index // 26 - 1) if index >= 26 else "") + chr(
            ord("a") + index % 26)
        disk = ElementTree.Element("disk", type="block", device="disk")
        ElementTree.SubElement(disk, "driver", name="qemu", type="raw", cache="none", io="native",
                               discard="unmap")
        ElementTree.SubElement(disk, "source", dev=device_path(lun))
        ElementTree.SubElement(disk, "target", dev=f"vd{letters}", bus="virtio")
        ElementTree.SubElement(disk, "blockio", logical_block_size=str(lun.block_size),
                               physical_block_size=str(lun.block_size))
        ElementTree.indent(disk)
        disks.append(ElementTree.tostring(disk, encoding="unicode") + "\n")
    return "".join(disks)


def _script(export: Export, host: Host) -> str:
    """It can be run again, which also brings in new gateways, LUNs and sizes."""
    luns = _luns_of(export, host)
    settings = {"node.startup": "automatic", "node.session.cmds_max": 2 * QUEUE_DEPTH,
                "node.session.queue_depth": QUEUE_DEPTH,
                "node.session.auth.authmethod": "CHAP" if host.login.chap else "None"}
    update = " \\\n        ".join(f"--name {key} --value {value}"
                                  for key, value in settings.items())
    secrets = "".join(
        f"node.session.auth.username{suffix} = {given.user}\n"
        f"node.session.auth.password{suffix} = {given.secret}\n"
        for suffix, given in (("", host.login.chap), ("_in", host.login.mutual)) if given)
    portal_words = shlex.join(f"{portal},{tag}" for portal, tag in portals(export).items())
    wwids = " ".join(lun.wwid for lun in luns)
    devices = "\n".join(f"echo {device_path(lun)}" for lun in luns)
    return f"""\
#!/bin/sh
# Attaches the Lungate export {export.name}. Run it as root, with iscsid and multipathd running.
set -eu
target={shlex.quote(export.iqn)}

mkdir -p /etc/multipath/conf.d
cat >/etc/multipath/conf.d/lungate-{export.name}.conf <<'END'
{_multipath(export, luns, queue=True)}END
for wwid in {wwids}; do
    multipath -a "$wwid" >/dev/null
done
multipathd reconfigure >/dev/null

node() {{ iscsiadm --mode node --targetname "$target" --portal "$portal" "$@"; }}
paths=0
for portal in {portal_words}; do
    node >/dev/null 2>&1 || node --op new >/dev/null
    node --op update {update}
    # iscsiadm takes a secret only as an argument, which every user could read.
    address=$(echo "${{portal%:*}}" | tr -d '[]')
    find /etc/iscsi/nodes /var/lib/iscsi/nodes -type f \\
        -path "*/$target/$address,${{portal##*:}}*" 2>/dev/null | while read -r record; do
        chmod 600 "$record"
        sed -i -E '/^node.session.auth.(username|password)/d' "$record"
        cat >>"$record" <<'END'
{secrets}END
    done
    # 15: it is logged in already.
    if said=$(node --login 2>&1) || [ $? = 15 ]; then
        node --rescan >/dev/null
        paths=$((paths + 1))
    else
        echo "$said" >&2
    fi
done
[ "$paths" -gt 0 ]

for wwid in {wwids}; do
    device=/dev/disk/by-id/dm-uuid-mpath-$wwid
    tries=120
    until [ -b "$device" ]; do
        [ $((tries -= 1)) -gt 0 ] || {{ echo "$device is missing; see multipath -v3" >&2; exit 1; }}
        sleep 1
    done
    multipathd resize map "$(dmsetup info -c --noheadings -o name -u "mpath-$wwid")" >/dev/null
done
{devices}
"""
