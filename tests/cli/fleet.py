"""Several machines as folders, to force outages, races and interruptions.

Files, locks, volumes and lungate-volume are real. LIO is a list of the exports that a machine
would serve; tests/cli/guests has the real one.
"""

import itertools
import json

from lungate.cli import run
from lungate.exports import Exports
from lungate.node import Node
from lungate.peers import LinkLost, LocalLink, Site
from lungate.status import COUNTERS

A, B, C = "192.0.2.11", "192.0.2.12", "192.0.2.13"
HOST, OTHER_HOST = "iqn.2027-01.com.example:host1", "iqn.2027-01.com.example:host2"


class Interruption(BaseException):
    pass


class Machine(Node):
    def __init__(self, fleet, address):
        super().__init__(fleet.folder / address)
        self.fleet, self.address, self.addresses = fleet, address, {address}

    def identify(self):
        return {"machine": self.address, "host": self.address, "version": "0"}

    def write(self, name, text):
        self.fleet.step()
        super().write(name, text)

    def apply(self, names=None, dry_run=False, assumed=None):
        self.fleet.step()
        exports, faults = self.store.load_all()
        if not dry_run:
            self.fleet.served[self.address] = {
                name: export for name, export in exports.items()
                if not export.deleted and self.address in export.addresses}
        return {"changes": [], "errors": list(faults.values())}

    def logins(self, iqn):
        return self.fleet.logins.get(self.address, [])

    def report(self):
        """Each gateway has every LUN that it serves ready, and owns those that prefer it."""
        served = self.fleet.served[self.address].values()
        drained = (self.state / "drained").exists()
        luns = {export.backstore(lun): dict.fromkeys(COUNTERS, 0) | {
            "state": "ready", "trouble": "", "drained": drained,
            "role": "owner" if lun.preferred == self.address and not drained else "standby"}
            for export in served for lun in export.luns}
        return {"drained": drained, "daemon_error": None, "daemon": {"version": "0"}, "luns": luns,
                "logins": {export.iqn: self.logins(export.iqn) for export in served}}

    def examine(self):
        return {"missing_modules": [], "tcmalloc": self.address == A, "starts_at_boot": True,
                "exposed_files": [], "kernel_timeouts": {}}

    def volume(self, command, operands, options=None):
        """The machines share a disk, so a file will do for several gateways."""
        self.fleet.step()
        if command == "check":
            return {}
        return super().volume(command, operands, options)


class DeadLink:
    def call(self, method, **arguments):
        raise LinkLost("No route to host")

    def close(self):
        pass


class Fleet:
    def __init__(self, folder):
        self.folder = folder
        self.down = set()
        self.served = {A: {}, B: {}, C: {}}
        self.logins = {}
        self.interrupt_at(None)

    def interrupt_at(self, step):
        self._fatal_step, self._steps = step, itertools.count()

    def step(self):
        if next(self._steps) == self._fatal_step:
            raise Interruption

    def site(self, address):
        def connect(peer):
            return DeadLink() if peer in self.down else LocalLink(Machine(self, peer))

        return Site(lambda: Machine(self, address), connect)

    def on(self, address):
        return Exports(self.site(address))

    def volume(self, name):
        return f"file{self.folder}/{name}.img"

    def file(self, address, name="db"):
        return Machine(self, address).store.path(name)

    def create(self, name="db", gateways=(A, B), on=A, **options):
        return self.on(on).create(name, self.volume(name), 1 << 20, gateways=gateways, **options)

    def run(self, capsys, *words):
        """The exit status and the JSON of a command line."""
        status = run([*words, "--json"], self.site(A))
        return status, json.loads(capsys.readouterr().out)
