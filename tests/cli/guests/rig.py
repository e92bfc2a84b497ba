"""Two gateways and a multipath host, which the tests of a module share."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from lab.managed import ManagedGateway, make_installation
from lab.multipath import MultipathHost
from lab.namespace import Lab
from lab.stores import Stores


class Rig(ExitStack):
    def __init__(self, lab: Lab, handlers: Sequence[str]) -> None:
        super().__init__()
        self.lab = lab
        installation = make_installation(lab)
        self.a, self.b = (ManagedGateway(lab, installation, handlers) for _ in range(2))
        self.host = MultipathHost(lab)
        self.stores = Stores(lab, self.a.guest, self.a.guest.mount_disk)

    def start(self) -> None:
        self.enter_context(self.stores)
        self.callback(self.a.power_off)
        self.callback(self.b.power_off)
        with ThreadPoolExecutor() as pool:
            booting = [pool.submit(gateway.start) for gateway in (self.a, self.b)]
            self.enter_context(self.host)
            for boot in booting:
                boot.result()
        # Debian's own default, which the lab's host does not have: no device without its WWID.
        self.host.guest.shell("sed -i 's/find_multipaths no/find_multipaths strict/' "
                              "/etc/multipath.conf")
