"""Exports a LUN on a loopback portal, then writes and verifies it through a real initiator."""

import argparse
import os
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from lab.gateway import LIO_MODULES, Gateway
from lab.guest import Guest
from lab.initiator import ISCSI_PORT, Target
from lab.machine import LabError, Machine
from lab.namespace import Lab
from lab.relay import LOOPBACK, relay
from lab.stores import KINDS, Stores

NAME = "lungate-demo"
LUN_SIZE = 1 << 30
DATA_SIZE = 16 << 20


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/demo", description=__doc__)
    parser.add_argument("--engine", choices=KINDS, default="file", help="default: %(default)s")
    parser.add_argument("--serve", action="store_true", help="keep the LUN up until Ctrl-C")
    parser.add_argument("--port", type=int, default=ISCSI_PORT,
                        help="the portal's port, or 0 for any free one; default: %(default)s")
    parser.add_argument("--guest", action="store_true",
                        help="use a guest even if this machine's kernel has LIO")
    options = parser.parse_args()
    # What is configured in the host's own kernel outlives us, unless we unwind.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    try:
        with ExitStack() as stack:
            demonstrate(stack, options)
    except KeyboardInterrupt:
        say("Stopped.")
    except LabError as error:
        sys.exit(f"demo: {error}")


def demonstrate(stack: ExitStack, options: argparse.Namespace) -> None:
    port = free_port(options.port)
    lab = stack.enter_context(Lab())
    host = lab.on_host_network()
    machine: Machine
    if not options.guest and lio_is_free(host):
        say("Using this machine's kernel.")
        # LIO announces devices only to the machine's first network, so the daemon must be there.
        machine, portal = host, (LOOPBACK, port)
        if options.engine != "file":
            lab.connect_host()
        stores = Stores(lab, host, lambda: lab.scratch)
    else:
        say("Booting a guest for the kernel target...")
        machine = guest = stack.enter_context(Guest(lab))
        portal = guest.addresses["iscsi"], ISCSI_PORT
        stack.enter_context(relay(lab, port, portal))
        stores = Stores(lab, guest, guest.mount_disk)

    store = stack.enter_context(stores)[options.engine]
    store.create(NAME, LUN_SIZE)
    gateway = stack.enter_context(Gateway(machine))
    say(f"targetcli /backstores/user:lungate create name={NAME} size={LUN_SIZE >> 30}G"
        f" cfgstring={store.address(NAME)}")
    backstore = gateway.create_backstore(NAME, LUN_SIZE, store.address(NAME))
    stack.callback(gateway.targetcli, backstore.folder, "delete", NAME)
    iqn = gateway.export(backstore, *portal).iqn
    stack.callback(gateway.targetcli, "/iscsi", "delete", iqn)
    target = Target(iqn, LOOPBACK, port)

    data = lab.scratch / "data"
    data.write_bytes(os.urandom(DATA_SIZE))
    host.run(["qemu-img", "convert", "-n", "-f", "raw", "-O", "raw", data, target.url])
    read_back = lab.scratch / "read-back"
    host.run(["qemu-img", "dd", "-f", "raw", "-O", "raw", "bs=1M", f"count={DATA_SIZE >> 20}",
              f"if={target.url}", f"of={read_back}"])
    replicas = store.replicas(NAME)
    for copy in (read_back, *replicas):
        host.run(["cmp", f"--bytes={DATA_SIZE}", data, copy])
    say(f"Wrote {DATA_SIZE >> 20} MiB through libiscsi and read it back."
        f" Stored copies that hold the same bytes: {len(replicas)}.")

    say(f"""
{"Connect with either of" if options.serve else "With --serve, the LUN stays up for"}:
  qemu-img info {target.url}
  sudo iscsiadm -m node -T {iqn} -p {target.portal} -o new &&
    sudo iscsiadm -m node -T {iqn} -p {target.portal} --login""")
    if options.serve:
        say("\nServing. Ctrl-C stops it and deletes the LUN's data.")
        signal.pause()


def lio_is_free(host: Machine) -> bool:
    """Whether the kernel has LIO, and no other daemon or user-backed LUN that ours would upset."""
    return (host.run(["modprobe", "--all", *LIO_MODULES], check=False).returncode == 0
            and not any(Path("/sys/kernel/config/target/core").glob("user_*"))
            and subprocess.run(["pgrep", "-x", "tcmu-runner"], capture_output=True).returncode == 1)


def free_port(port: int) -> int:
    try:
        with socket.create_server((LOOPBACK, port)) as probe:
            return int(probe.getsockname()[1])
    except (OSError, OverflowError) as error:
        raise LabError(f"cannot listen on {LOOPBACK}:{port} ({error}); choose another with --port")


def say(text: str) -> None:
    print(text, flush=True)


if __name__ == "__main__":
    main()
