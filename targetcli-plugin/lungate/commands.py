"""Every command: its parameters, its help, and what it calls.

The command line, its completion and the targetcli node are all made from this one table.
"""

from __future__ import annotations

import shutil
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from lungate import doctor, exportfile, hostconfig, metrics, ownership, render, status, sync, values
from lungate.errors import LungateError, invalid
from lungate.exports import Exports
from lungate.files import write_atomically
from lungate.k8s import manifest
from lungate.model import CHAP_MODES, Export
from lungate.peers import Site
from lungate.transaction import Outcome


@dataclass(frozen=True)
class Parameter:
    name: str
    help: str
    # What help calls its value. A switch has none.
    value: str | None = None
    parse: Callable[[str], Any] = str
    positional: bool = False
    required: bool = False
    several: bool = False
    choices: Sequence[str] = ()
    default: Any = None


@dataclass
class Reply:
    text: str = ""
    data: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    # A result can be worth printing and still be a failure.
    error: LungateError | None = None


@dataclass(frozen=True)
class Context:
    site: Site
    # Shows a reply before the last.
    show: Callable[[Reply], None]

    @property
    def exports(self) -> Exports:
        return Exports(self.site)


@dataclass(frozen=True)
class Command:
    name: str
    help: str
    parameters: Sequence[Parameter]
    run: Callable[..., Reply]


COMMANDS: dict[str, Command] = {}


def command(name: str, *parameters: Parameter) -> Callable[[Callable[..., Reply]], None]:
    def register(run: Callable[..., Reply]) -> None:
        COMMANDS[name] = Command(name, run.__doc__ or "", parameters, run)
    return register


def _operand(name: str, help: str, value: str, required: bool = True, **more: Any) -> Parameter:
    return Parameter(name, help, value, positional=True, required=required, **more)


EXPORT = "EXPORT"
_NAME = _operand("name", "the export", EXPORT)
_NAMES = _operand("names", "these exports, and not all", EXPORT, required=False, several=True)
_HOSTS = _operand("hosts", "an initiator's iSCSI name, or 'any'", "HOST", several=True)
_LUN = Parameter("lun", "which LUN, if it has several", "NUMBER", values.parse_lun_number)
_VOLUME = Parameter("volume", "as in gluster/vol@s1+s2+s3/db1.img or rbd/pool/db1", "ADDRESS",
                    required=True)
_NEW_SIZE = Parameter("size", "as in 100G; not needed if the volume exists", "SIZE",
                      values.parse_size)
_BLOCK_SIZE = Parameter("block_size", "512, the default, 1024, 2048 or 4096", "BYTES",
                        values.parse_size, default=512)
_GATEWAY_HELP = "its IP address, or ADDRESS=PORTAL[+PORTAL...] if hosts use others"
_SNAPSHOT = _operand("snapshot", "the snapshot's name", "SNAPSHOT")
_DRY_RUN = Parameter("dry_run", "only say what would change")
_EVEN_IN_USE = Parameter("force", "even while hosts are logged in")
_NO_COMPARE = Parameter("no_compare", "switch to a volume even if its data differs, as a backup's "
                        "does")
_WAIT = Parameter("wait", f"give up after this long ({ownership.PATIENCE})", "SECONDS",
                  values.parse_number, default=ownership.PATIENCE)


def _describe(export: Export, secrets: bool = False) -> dict[str, Any]:
    document = exportfile.to_document(export, secrets=secrets)
    for entry, lun in zip(document["luns"], export.luns):
        entry["wwid"] = lun.wwid
    return {"name": export.name, **document}


def _changed(outcome: Outcome, text: str | None = None) -> Reply:
    export = outcome.export
    reply = Reply(render.summary(export) if export and text is None else text or "",
                  {"changes": outcome.changes, "behind": outcome.behind,
                   **({"export": _describe(export)} if export else {})}, outcome.warnings)
    lines = [f"{address} is behind: {reason}" for address, reason in outcome.behind.items()]
    if outcome.errors:
        reply.error = LungateError("failed", "\n".join(outcome.errors + lines))
    elif lines:
        reply.error = LungateError("behind", "\n".join(
            [*lines, "The others are up to date. 'lungate apply' catches a gateway up."]))
    return reply


@command("create", _operand("name", "a name for the export", "NAME"), _VOLUME, _NEW_SIZE,
         Parameter("gateway", f"one for each: {_GATEWAY_HELP}; by default, this machine",
                   "ADDRESS", several=True),
         Parameter("allow", "one for each host that may log in", "HOST", several=True),
         Parameter("chap", "demand CHAP, with secrets that are generated", "MODE",
                   choices=CHAP_MODES, default="off"), _BLOCK_SIZE)
def _create(context: Context, name: str, volume: str, size: int | None, gateway: list[str],
            allow: list[str], chap: str, block_size: int) -> Reply:
    """Export a volume, which is made if it is missing"""
    return _changed(context.exports.create(name, volume, size, gateways=gateway, hosts=allow,
                                           chap=chap, block_size=block_size))


@command("list")
def _list(context: Context) -> Reply:
    """List the exports"""
    exports, faults = context.exports.all()
    return Reply(render.listing(exports), {"exports": list(map(_describe, exports))},
                 error=invalid("\n".join(faults)) if faults else None)


@command("show", _NAME, Parameter("secrets", "show the CHAP secrets too"))
def _show(context: Context, name: str, secrets: bool) -> Reply:
    """Show an export's settings"""
    export = context.exports.get(name)
    wwids = "".join(f"# LUN {lun.number} has WWID {lun.wwid}\n" for lun in export.luns)
    return Reply(wwids + exportfile.dump(export, secrets=secrets),
                 {"export": _describe(export, secrets)})


@command("resize", _NAME,
         Parameter("size", "the new size", "SIZE", values.parse_size, required=True), _LUN)
def _resize(context: Context, name: str, size: int, lun: int | None) -> Reply:
    """Grow a LUN and its volume, also while it is in use"""
    return _changed(context.exports.resize(name, size, lun=lun))


@command("delete", _NAME, Parameter("purge", "delete the volumes and their data too"),
         Parameter("force", "even while hosts are logged in, or a gateway is down"))
def _delete(context: Context, name: str, purge: bool, force: bool) -> Reply:
    """Remove an export, and keep its data"""
    return _changed(context.exports.delete(name, purge=purge, force=force))


@command("allow", _NAME, _HOSTS, Parameter("force", "allow 'any' even without CHAP"))
def _allow(context: Context, name: str, hosts: list[str], force: bool) -> Reply:
    """Let hosts log in"""
    return _changed(context.exports.allow(name, hosts, force=force))


@command("deny", _NAME, _HOSTS)
def _deny(context: Context, name: str, hosts: list[str]) -> Reply:
    """Shut hosts out, and end their sessions"""
    return _changed(context.exports.deny(name, hosts))


@command("set", _NAME, Parameter("chap", "CHAP at login", "MODE", choices=CHAP_MODES),
         Parameter("discovery_chap", "CHAP at discovery, for the whole of each gateway", "MODE",
                   choices=CHAP_MODES),
         Parameter("new_secrets", "replace the hosts' secrets"),
         Parameter("shared_login", "one CHAP login for every host and for discovery, as in oVirt"),
         Parameter("preferred", "the gateway that should own it, or 'none'", "ADDRESS"),
         Parameter("volume", "the same volume with other options, or a copy of it", "ADDRESS"),
         _LUN, _NO_COMPARE,
         Parameter("force", "vouch that the gateways which do not answer are off"))
def _set(context: Context, name: str, lun: int | None, no_compare: bool, force: bool,
         **settings: Any) -> Reply:
    """Change an export's settings"""
    if not any(settings.values()):
        raise invalid("say what to set; see 'lungate set --help'")
    return _changed(context.exports.set(name, lun=lun, compare=not no_compare, force=force,
                                        **settings))


@command("lun add", _NAME, _VOLUME, _NEW_SIZE,
         Parameter("lun", "its number; by default the next", "NUMBER", values.parse_lun_number),
         _BLOCK_SIZE)
def _add_lun(context: Context, name: str, volume: str, size: int | None, lun: int | None,
             block_size: int) -> Reply:
    """Add a LUN to an export"""
    return _changed(context.exports.add_lun(name, volume, size, number=lun, block_size=block_size))


@command("lun remove", _NAME, _operand("lun", "its number", "NUMBER",
                                       parse=values.parse_lun_number), _EVEN_IN_USE)
def _remove_lun(context: Context, name: str, lun: int, force: bool) -> Reply:
    """Take a LUN out of an export, and keep its data"""
    return _changed(context.exports.remove_lun(name, lun, force=force))


@command("gateway add", _NAME, _operand("gateway", _GATEWAY_HELP, "ADDRESS"))
def _add_gateway(context: Context, name: str, gateway: str) -> Reply:
    """Serve an export from one more gateway"""
    return _changed(context.exports.add_gateway(name, gateway))


@command("gateway remove", _NAME, _operand("gateway", "its IP address", "ADDRESS"),
         Parameter("force", "even if it is a host's only path"))
def _remove_gateway(context: Context, name: str, gateway: str, force: bool) -> Reply:
    """Stop serving an export from a gateway, which may be dead"""
    return _changed(context.exports.remove_gateway(name, gateway, force=force))


@command("snapshot create", _NAME, _SNAPSHOT, _LUN)
def _create_snapshot(context: Context, name: str, snapshot: str, lun: int | None) -> Reply:
    """Take a snapshot of a LUN's volume"""
    return Reply(f"Created snapshot {snapshot} of {name}",
                 context.exports.snapshot("create", name, snapshot, lun=lun))


@command("snapshot list", _NAME, _LUN)
def _list_snapshots(context: Context, name: str, lun: int | None) -> Reply:
    """List a LUN's snapshots"""
    report = context.exports.snapshot("list", name, lun=lun)
    return Reply(render.table(("SNAPSHOT", "SIZE", "CREATED"), (
        (entry["name"], values.format_size(entry["size"]),
         time.strftime("%F %T", time.localtime(entry["created"])))
        for entry in report["snapshots"])), report)


@command("snapshot delete", _NAME, _SNAPSHOT, _LUN)
def _delete_snapshot(context: Context, name: str, snapshot: str, lun: int | None) -> Reply:
    """Delete a snapshot"""
    return Reply(f"Deleted snapshot {snapshot} of {name}",
                 context.exports.snapshot("delete", name, snapshot, lun=lun))


@command("apply", _DRY_RUN, Parameter("local", "do not ask the other gateways"),
         Parameter("ask", "also ask this gateway for files", "ADDRESS", values.parse_address,
                   several=True))
def _apply(context: Context, dry_run: bool, local: bool, ask: list[str]) -> Reply:
    """Trade newer files with the other gateways, and make LIO match them"""
    outcome = sync.apply(context.site, dry_run=dry_run, local=local, ask=ask)
    lines = [f"{address}: {change}" for address, changes in outcome.changes.items()
             for change in changes]
    return _changed(outcome, "\n".join(lines) or "Nothing to change.")


@command("publish", _NAME, _NO_COMPARE,
         Parameter("force", "vouch that the gateways which do not answer are off, and drop the "
                   "changes that only they have"))
def _publish(context: Context, name: str, no_compare: bool, force: bool) -> Reply:
    """Give every gateway this machine's file, after an edit or a conflict"""
    return _changed(context.exports.publish(name, compare=not no_compare, force=force))


@command("unsave")
def _unsave(context: Context) -> Reply:
    """Take the exports out of targetcli's saved configuration, as each boot does"""
    return Reply(data={"removed": context.site.new_node().unsave()})


@command("status", _NAMES)
def _status(context: Context, names: list[str]) -> Reply:
    """Show each LUN's health, owner, paths and logins"""
    with status.survey(context.site, names) as asked:
        picture = asked.take()
    unwell = sum(export["health"] != "ok" for export in picture["exports"]) + len(picture["errors"])
    return Reply(render.status(picture), picture,
                 error=LungateError("unhealthy", f"{unwell} not well; see 'lungate doctor'")
                 if unwell else None)


@command("top", _NAMES,
         Parameter("interval", "between screens (2)", "SECONDS",
                   lambda text: values.parse_number(text, 1, 3600), default=2),
         Parameter("count", "stop after this many screens", "NUMBER",
                   lambda text: values.parse_number(text, 1)))
def _top(context: Context, names: list[str], interval: int, count: int | None) -> Reply:
    """Watch each LUN's load, and where its time goes"""
    with status.survey(context.site, names) as asked:
        before, start = asked.take(), time.monotonic()
        shown = 0
        while True:
            time.sleep(interval)
            after, end = asked.take(), time.monotonic()
            rows = status.rates(before, after, end - start)
            text = render.top(rows)
            if sys.stdout.isatty():
                text = "\033[H\033[J" + "\n".join(
                    text.splitlines()[:shutil.get_terminal_size().lines - 1])
            if (shown := shown + 1) == count:
                return Reply(text, {"luns": rows})
            context.show(Reply(text, {"luns": rows}))
            before, start = after, end


@command("metrics", Parameter("output", "replace this file, for node_exporter", "FILE", Path))
def _metrics(context: Context, output: Path | None) -> Reply:
    """Print this gateway's figures for Prometheus"""
    node = context.site.new_node()
    report = node.report()
    text = metrics.render(report, (export for export in context.exports.all()[0]
                                   if node.addresses.intersection(export.addresses)))
    if output:
        write_atomically(output, text, 0o644)
    return Reply("" if output else text, report)


@command("drain", Parameter("end", "let it own LUNs again"),
         Parameter("force", "even if a host has no other path"), _WAIT)
def _drain(context: Context, end: bool, force: bool, wait: int) -> Reply:
    """Hand this gateway's LUNs to the others, before maintenance"""
    if end:
        ownership.end_drain(context.site)
        return Reply("This gateway may own LUNs again.", {"drained": False})
    left = ownership.drain(context.site, force=force, patience=wait)
    return Reply("This gateway is drained, until 'lungate drain --end'.",
                 {"drained": True, "still_served": left},
                 [f"{name} has no other gateway, and is still served here" for name in left])


@command("takeover", _NAME, _LUN,
         Parameter("owner_is_off", "vouch that an owner which cannot be fenced is powered off"),
         _WAIT)
def _take_over(context: Context, name: str, lun: int | None, owner_is_off: bool,
               wait: int) -> Reply:
    """Make this gateway the owner of an export's LUNs"""
    ownership.take_over(context.site, name, lun=lun, confirmed=owner_is_off, patience=wait)
    return Reply(f"This gateway owns {name}.")


@command("doctor")
def _doctor(context: Context) -> Reply:
    """Check the gateways and volumes, and print the fix for each finding"""
    findings = doctor.diagnose(context.site)
    errors = sum(finding.severity == "error" for finding in findings)
    return Reply(render.findings(findings), {"findings": list(map(asdict, findings))},
                 error=LungateError("unhealthy", f"{errors} to fix") if errors else None)


@command("host-config", _NAME, Parameter("host", "the host that it is for", "HOST"),
         Parameter("format", "a script that does it all, the default, or one part", "FORMAT",
                   choices=hostconfig.FORMATS, default="script"))
def _host_config(context: Context, name: str, host: str | None, format: str) -> Reply:
    """Print what a host needs to attach an export"""
    export = context.exports.get(name)
    text = hostconfig.render(export, format, host)
    return Reply(text, {"iqn": export.iqn, "portals": list(hostconfig.portals(export)),
                        "devices": list(map(hostconfig.device_path, export.luns)), "text": text},
                 hostconfig.warnings(export, format))


@command("k8s manifest", _NAME, _LUN,
         Parameter("claim", "add a claim of this name, bound to it", "NAME", manifest.parse_name),
         Parameter("namespace", "of the claim and the Secret (default)", "NAME",
                   manifest.parse_name, default="default"),
         Parameter("pv", "the volume's name, if not the export's", "NAME", manifest.parse_name),
         Parameter("mode", "Filesystem, the default, or Block", "MODE", choices=manifest.MODES,
                   default="Filesystem"),
         Parameter("fs_type", "the file system (ext4)", "TYPE", manifest.parse_file_system,
                   default="ext4"),
         Parameter("host", "have every node log in as this host", "HOST"),
         Parameter("read_only", "for many nodes at once, none of which writes"))
def _manifest(context: Context, name: str, **options: Any) -> Reply:
    """Print a Kubernetes PersistentVolume for an export"""
    found = manifest.objects(context.exports.get(name), **options)
    return Reply(manifest.dump(found), {"apiVersion": "v1", "kind": "List", "items": found})


@command("k8s provisioner",
         Parameter("kubeconfig", "its login (/etc/lungate/kubeconfig)", "FILE", Path,
                   default=Path("/etc/lungate/kubeconfig")),
         Parameter("namespace", "where it keeps its Secrets (lungate)", "NAME",
                   manifest.parse_name, default="lungate"))
def _provisioner(context: Context, kubeconfig: Path, namespace: str) -> Reply:
    """Make and delete exports for a Kubernetes cluster's claims"""
    try:
        from lungate.k8s import cluster, service
    except ModuleNotFoundError as error:
        raise LungateError("no-module", f"{error}; install python3-kubernetes") from None
    service.serve(cluster.Cluster(kubeconfig, namespace), context.site)


def _ask(statement: str) -> bool:
    if not sys.stdin.isatty():
        return False
    print(f"{statement}\nImport it as it is? [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


@command("import", _operand("name", "a name for the export", "NAME", required=False),
         Parameter("target", "the target to adopt", "IQN"),
         Parameter("file", "read this gateway.conf or saveconfig.json, not the running "
                   "configuration", "FILE", Path),
         _DRY_RUN, Parameter("yes", "accept the loss of automatic failover"),
         Parameter("rollback", "give the export back to the stock handler"))
def _import(context: Context, name: str | None, target: str | None, file: Path | None,
            dry_run: bool, yes: bool, rollback: bool) -> Reply:
    """Adopt a target of gluster-block, ceph-iscsi or a stock handler; alone, list them"""
    # No other command should wait for its many modules.
    from lungate import migrate

    if not (name or target or rollback):
        found = migrate.candidates(context.site, file)
        return Reply(render.table(("TARGET", "VOLUMES"), (
            (iqn, " ".join(volumes)) for iqn, volumes in found.items())), {"targets": found})
    if name and rollback and not (target or file or dry_run):
        return _changed(migrate.roll_back(context.site, name), f"{name} is rolled back")
    if not name or not target or rollback:
        raise invalid("use 'lungate import NAME --target IQN' or 'lungate import NAME --rollback'")
    outcome = migrate.adopt(context.site, name, target, file=file, dry_run=dry_run,
                            confirm=lambda statement: yes or _ask(statement))
    return _changed(outcome, exportfile.dump(outcome.export, secrets=False)
                    if dry_run and outcome.export else None)
