"""lungate-volume's command line, its output and its ways to fail, on plain files."""

import json
import os
import pty
import random
import re
import shutil
import signal
import subprocess
import termios
from contextlib import suppress
from pathlib import Path

import pytest

from lab import paths
from lab.filesystem import LoopFileSystem
from lab.machine import TIMEOUT, wait_for
from lab.volume_tool import PROGRAM, STATUSES, VolumeTool

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30


@pytest.fixture
def tool(lab):
    return VolumeTool(lab)


@pytest.fixture
def folder(lab):
    folder = lab.scratch / "volumes"
    folder.mkdir()
    yield folder
    shutil.rmtree(folder)


@pytest.fixture
def source(folder):
    (folder / "source").write_bytes(random.Random(1).randbytes(3 * MIB))
    return folder / "source"


def address(path):
    return f"file{path}"


@pytest.mark.parametrize("text, size", [
    ("10G", 10 * GIB), ("10g", 10 * GIB), ("10GiB", 10 * GIB), ("10Gi", 10 * GIB),
    ("10 GiB", 10 * GIB), ("1.5T", 1536 * GIB), ("0.5K", 512), ("2.250M", 2304 * KIB),
    ("1024", 1024), ("0512", 512), ("512B", 512), ("512 bytes", 512)])
def test_sizes(tool, folder, text, size):
    assert tool("create", address(folder / "new"), "--size", text)["size"] == size
    assert (folder / "new").stat().st_size == size


@pytest.mark.parametrize("text, cause", [
    ("10GB", "ambiguous"), ("10 kb", "write KiB"), ("1000", "the next is 1024"), ("0", "positive"),
    ("1.1G", "whole number"), ("512.000", "whole number"), ("8E", "too large"),
    ("18446744073709552128", "too large"), ("9" * 50, "digits"),
    *((text, "not a size") for text in ("", "G", "-1G", "+1G", "1,024", "0x200", "1e9", "1.G",
                                        "10G5", "10X", "1b"))])
def test_bad_sizes(tool, folder, text, cause):
    assert cause in tool.refusal("invalid", "create", address(folder / "new"), f"--size={text}")
    assert not any(folder.iterdir())


@pytest.mark.parametrize("words, cause", [
    ([], "command is missing"), (["shrink"], "'shrink' is not a command"),
    (["snapshot"], "create, list"), (["info"], "usage"), (["info", "a", "b"], "usage"),
    (["create", "file/x"], "--size"), (["info", "file/x", "--size=1G"], "--size"),
    (["info", "nfs/x"], "unknown engine"), (["info", "file/\udcff\x1f\"\\"], "character 6"),
    (["info", "file/x", "--timeout=0"], "--timeout"),
    (["snapshot", "create", "file/x", "../up"], "cannot name a snapshot")])
def test_a_wrong_command_line_gets_json_too(tool, words, cause):
    assert cause in tool.refusal("invalid", *words)


@pytest.mark.parametrize("option", [";readonly", ";snapshot=old"])
def test_a_read_only_address_is_never_changed(tool, source, option):
    guarded = address(source) + option
    for words in (["delete", guarded], ["grow", guarded, "--size=1G"],
                  ["snapshot", "restore", guarded, "old"], ["copy", address(source), guarded]):
        assert "cannot take an address with" in tool.refusal("invalid", *words)
    assert source.stat().st_size == 3 * MIB


def test_text_for_people(lab, source):
    assert "3 MiB (3145728 bytes)" in lab.run([PROGRAM, "info", address(source)]).stdout
    result = lab.run([PROGRAM, "info", address(source) + "2"], check=False)
    assert (result.returncode, result.stdout) == (STATUSES["not-found"], "")
    assert result.stderr.startswith(f"lungate-volume: {address(source)}2: ")


def test_the_manual_has_every_command_option_and_status(lab):
    manual = (paths.SOURCE / "docs" / "volumes.md").read_text()
    overview = lab.run([PROGRAM, "--help"]).stdout
    commands = re.findall(r"^  ([a-z][a-z ]+) [A-Z]", overview, re.MULTILINE)
    assert {"create", "snapshot list", "copy"} < set(commands)
    for command in commands:
        assert f"`{command} " in manual
        text = lab.run([PROGRAM, *command.split(), "--help"]).stdout
        assert all(option in manual for option in re.findall(r"--[a-z-]+", text))
    rows = re.findall(r"^\| (\d+) \| `([a-z-]+)` \|", manual, re.MULTILINE)
    assert {kind: int(status) for status, kind in rows} == STATUSES


def test_check_judges_for_one_gateway_or_several(lab, tool, source):
    assert [each["severity"] for each in tool("check", address(source))["findings"]] == [
        "one-gateway"]
    tool.refusal("unsafe", "check", address(source), "--several-gateways")
    tool("create", "file/run/in-memory", "--size=1M")
    report = tool.attempt("check", "file/run/in-memory")
    assert report["error"]["kind"] == "unsafe" and "reboot" in report["findings"][0]["problem"]


def test_growing_to_the_same_size_changes_nothing(tool, source):
    report = tool("grow", address(source), "--size=3M")
    assert report["size"] == report["previous_size"] == 3 * MIB


def test_a_missing_module_is_named(lab, folder):
    shutil.copy(paths.BUILD / "lib" / "lungate" / "liblungate-block.so", folder)
    result = lab.run([PROGRAM, "info", "rbd/pool/image"], env={"LD_LIBRARY_PATH": str(folder)},
                     check=False)
    assert result.returncode == STATUSES["no-module"]
    assert "rbd engine's module is not installed" in result.stderr


@pytest.mark.parametrize("seed", range(4))
def test_copy_writes_exactly_the_blocks_that_are_not_zero(tool, folder, seed):
    chance = random.Random(seed)
    size = chance.randrange(8 * MIB, 24 * MIB)
    with (folder / "source").open("wb") as file:
        file.truncate(size)
        for _ in range(60):
            length = chance.randrange(1, 1 << chance.randrange(1, 21))
            file.seek(chance.randrange(size - length))
            file.write(chance.choice([bytes, chance.randbytes])(length))
    data = (folder / "source").read_bytes()
    blocks = [data[at:at + 4 * KIB] for at in range(0, size, 4 * KIB)]

    report = tool("copy", address(folder / "source"), address(folder / "target"),
                  *["--no-verify"] * (seed % 2))
    assert report["verified"] == (seed % 2 == 0)
    assert report["copied"] == sum(len(block) for block in blocks if any(block))
    same = (folder / "target").read_bytes() == data + bytes(-size % 512)
    assert same
    assert (folder / "target").stat().st_blocks * 512 <= report["copied"] + 64 * KIB


@pytest.mark.parametrize("command", ["info", "check", "snapshot list", "compare"])
def test_looking_takes_no_lock_and_changes_nothing(lab, source, folder, command):
    operands = [address(source)] * (2 if command == "compare" else 1)
    lab.run(["strace", "-f", "-o", folder / "calls", "-P", source, PROGRAM, *command.split(),
             *operands])
    calls = (folder / "calls").read_text()
    assert "open" in calls
    assert not re.search(r"SETLK\w*, {l_type=F_(RD|WR)LCK|setxattr|truncate|write", calls)


def test_copy_never_overwrites(tool, source, folder):
    (folder / "link").symlink_to(folder / "nowhere")
    for target in source, folder / "link":
        tool.refusal("exists", "copy", address(source), address(target))
    assert sorted(path.name for path in folder.iterdir()) == ["link", "source"]
    assert source.read_bytes() == random.Random(1).randbytes(3 * MIB)


def test_a_copy_that_does_not_fit_is_removed(lab, tool, source):
    disk = LoopFileSystem(lab, lab.scratch / "small", 16 * MIB)
    with disk.filled(MIB):
        tool.refusal("no-space", "copy", address(source), address(disk.folder / "target"))
    assert not lab.path(disk.folder / "target").exists()


class HeldCommand:
    """Runs with a terminal whose output is suspended, so that it stops at its progress bar."""

    def __init__(self, lab, target, *words):
        self._screen, self._terminal = pty.openpty()
        termios.tcflow(self._terminal, termios.TCOOFF)
        self.process = lab.popen(["env", "--default-signal", PROGRAM, "--json", *words],
                                 stdout=subprocess.PIPE, stderr=self._terminal)
        wait_for("the target", lambda: target.exists() and target.stat().st_size > 512)

    def release(self):
        termios.tcflow(self._terminal, termios.TCOON)
        os.close(self._terminal)
        self.shown = b""
        with suppress(OSError), open(self._screen, "rb", buffering=0) as screen:
            while data := screen.read(4096):
                self.shown += data
        output = self.process.communicate(timeout=TIMEOUT)[0]
        return output and json.loads(output)

    def send_signal(self, number):
        self.process.send_signal(number)
        status = Path(f"/proc/{self.process.pid}/status")
        wait_for("the signal to be taken", lambda: "ShdPnd:\t" + "0" * 16 in status.read_text())


def test_copy_holds_both_locks_and_shows_progress(lab, tool, source, folder):
    copy = HeldCommand(lab, folder / "target", "copy", address(source), address(folder / "target"))
    for path in source, folder / "target":
        tool.refusal("in-use", "delete", address(path))
    assert copy.release()["ok"]
    assert re.search(rb"Copying \[#{20}\] 100% of 3 MiB.*Verifying.*\r\x1b\[K$", copy.shown)
    assert lab.run([PROGRAM, "copy", address(source), address(folder / "quiet")]).stderr == ""


def test_verification_finds_a_stray_write(lab, folder):
    source, target = folder / "source", folder / "target"
    source.write_bytes(b"x" * MIB + bytes(MIB))
    copy = HeldCommand(lab, target, "copy", address(source), address(target))
    with target.open("r+b") as file:
        file.seek(MIB + 5)
        file.write(b"!")
    assert copy.release()["error"]["kind"] == "mismatch"
    assert not target.exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
@pytest.mark.parametrize("command", ["copy", "create"])
def test_an_interrupted_command_leaves_nothing(lab, source, folder, command, number):
    target = folder / "target"
    words = [address(source)] if command == "copy" else ["--preallocate", "--size=256M"]
    held = HeldCommand(lab, target, command, *words, address(target))
    held.send_signal(number)
    assert held.release()["error"]["kind"] == "interrupted"
    assert held.process.returncode == STATUSES["interrupted"]
    assert not target.exists()


def test_what_a_killed_copy_leaves_does_not_look_whole(lab, tool, source, folder):
    target = address(folder / "target")
    copy = HeldCommand(lab, folder / "target", "copy", address(source), target)
    copy.process.kill()
    copy.release()
    # The kernel closes a dead process's io_uring, and so its files, a little later.
    assert wait_for("the lock to go",
                    lambda: not (info := tool("info", target))["in_use"] and info)["unfinished"]
    tool.refusal("unfinished", "copy", target, address(folder / "second"))
    tool.refusal("unfinished", "snapshot", "create", target, "one")
    report = tool.attempt("check", target)
    assert report["error"]["kind"] == "unsafe"
    lab.shell(f'PATH=$1; {report["findings"][0]["remedy"][0]}', PROGRAM.parent)
    assert not (folder / "target").exists()
