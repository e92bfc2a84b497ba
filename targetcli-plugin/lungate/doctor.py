"""`doctor`: what is wrong on the gateways, and the fix for each thing."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from lungate.health import conflicts_of
from lungate.node import BOOT_UNIT
from lungate.peers import Site
from lungate.status import Survey, survey
from lungate.sync import gateways_of


@dataclass(frozen=True)
class Finding:
    severity: str  # "error" or "advice"
    where: str
    problem: str
    fix: str


def diagnose(site: Site) -> list[Finding]:
    with survey(site) as asked:
        picture = asked.take()
        findings = [*_check_machines(asked), *_check_exports(picture), *_check_lio(asked),
                    *_check_conflicts(asked), *_check_volumes(site, asked)]
        findings += [Finding("error", address, reason, f"ssh {address} lungate --version must work "
                             "without a password; if it is gone for good, lungate gateway remove")
                     for address, reason in asked.peers.lost.items()]
    return list(dict.fromkeys(findings))


def _check_machines(asked: Survey) -> Iterator[Finding]:
    peers = asked.peers
    ours = {export.backstore(lun) for export in asked.exports for lun in export.luns}
    machines: dict[str, tuple[str, str]] = {}
    own_version = peers.identities[peers.here]["version"]
    only = gateways_of(asked.exports) or None
    for address, facts in peers.each("examine", only).items():
        identity, report = peers.identities[address], asked.reports[address]
        for module in facts["missing_modules"]:
            yield Finding("error", address, f"the kernel has no {module} module",
                          "boot a kernel that has LIO")
        if report["daemon_error"]:
            yield Finding("error", address, report["daemon_error"], "systemctl restart tcmu-runner")
        elif report["daemon"]["version"] != identity["version"]:
            yield Finding("advice", address, f"the daemon runs {report['daemon']['version']}, and "
                          f"{identity['version']} is installed",
                          "lungate apply --local && lungate drain && systemctl restart tcmu-runner "
                          "&& lungate drain --end")
        if identity["version"] != own_version:
            yield Finding("advice", address, f"it has Lungate {identity['version']}, and this "
                          f"machine {own_version}", "install the same version everywhere")
        if facts["tcmalloc"] is False:
            yield Finding("advice", address, "tcmu-runner runs without tcmalloc, which slows the "
                          "engines", "systemctl daemon-reload && systemctl restart tcmu-runner")
        if not facts["starts_at_boot"]:
            yield Finding("error", address, "its exports will not return after a reboot",
                          f"systemctl enable --now {BOOT_UNIT}")
        if report["drained"]:
            yield Finding("advice", address, "it is drained", "lungate drain --end")
        for path in facts["exposed_files"]:
            yield Finding("error", address, f"other users can read {path}",
                          shlex.join(["chmod", "600", path]))
        for name, seconds in facts["kernel_timeouts"].items():
            if seconds and name in report["luns"].keys() - ours:
                yield Finding("advice", address, f"the kernel gives up a command of {name} after "
                              f"{seconds} s, and the handler must give it up sooner",
                              "set attribute cmd_time_out=0 in targetcli, before the LUN is mapped")
        first, host = machines.setdefault(identity["machine"], (address, identity["host"]))
        if host != identity["host"]:
            yield Finding("error", address, f"it has the machine id of {first}",
                          "rm /etc/machine-id && systemd-machine-id-setup")


def _check_exports(picture: dict[str, Any]) -> Iterator[Finding]:
    fixes = {"older file": "lungate apply", "newer file": "lungate apply",
             "conflicting file": "lungate publish {name}, where the file is right",
             "cannot read its file": "lungate publish {name}, where the file is right",
             " is missing": "lungate apply, on that gateway",
             " is unexported": "lungate apply, on that gateway",
             " is mismatched: its volume": "log the hosts out, make sure that the file names the "
                                           "volume with their newest data, then lungate apply",
             " is mismatched": "lungate apply, on that gateway; for another serial or block size, "
                               "log its hosts out first",
             "copy of the export is outdated": "lungate apply; if the gateway with the newer file "
                                               "is gone for good, lungate publish {name} "
                                               "--force",
             "has moved to another volume": "lungate apply",
             " is needs-operator": "power its old owner off, then lungate takeover {name} "
                                   "--owner-is-off",
             " is not-ready": "bring the storage back; the LUN then recovers by itself"}
    for export in picture["exports"]:
        for problem in export["problems"]:
            # The other checks report the rest.
            if fix := next((fix for sign, fix in fixes.items() if sign in problem), None):
                yield Finding("error", export["name"], problem, fix.format(name=export["name"]))


def _check_lio(asked: Survey) -> Iterator[Finding]:
    for address, applied in asked.peers.each("apply", dry_run=True).items():
        for error in applied["errors"]:
            yield Finding("error", address, error, "correct that, then lungate apply")
        for change in applied["changes"]:
            yield Finding("error", address, f"LIO differs from the files ({change})",
                          "lungate apply, on that gateway")


def _check_conflicts(asked: Survey) -> Iterator[Finding]:
    for address in asked.peers.among(gateways_of([*asked.exports, *asked.deleted])):
        for conflict in conflicts_of(asked.reports[address]):
            prefix = f"{conflict.export}: " if conflict.export else ""
            yield Finding("error", address, prefix + conflict.problem, conflict.fix)
        for problem in asked.leftovers(address):
            yield Finding("error", address, problem, "lungate apply, on that gateway")


def _check_volumes(site: Site, asked: Survey) -> Iterator[Finding]:
    for export in asked.exports:
        harmless = ("advice",) if len(export.gateways) > 1 else ("advice", "one-gateway")
        for lun in export.luns:
            site.progress(f"Checking {lun.volume}")
            reports = asked.peers.each("volume", export.addresses, command="check",
                                       operands=[lun.volume])
            for address, report in reports.items():
                for finding in report.get("findings", []):
                    yield Finding("advice" if finding["severity"] in harmless else "error",
                                  export.name, finding["problem"],
                                  "\n".join(finding["remedy"]) or "see docs/volumes.md")
                if "error" in report and "findings" not in report:
                    yield Finding("error", address, report["error"]["message"], shlex.join(
                        ["lungate-volume", "check", lun.volume]) + " must pass on that gateway")
