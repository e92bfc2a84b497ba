"""The manual's commands are real, and those that change exports work in the order given."""

import re
import shlex

from fleet import A
from lungate import cli

from lab import paths

# These need a daemon, LIO or an engine with snapshots: tests/cli/guests runs them.
ONLY_PARSED = {"status", "top", "metrics", "doctor", "drain", "snapshot", "import"}


def commands(page):
    text = (paths.SOURCE / "docs" / page).read_text().replace("\\\n", "")
    return [shlex.split(line.partition("|")[0])[1:]
            for block in re.findall(r"```sh\n(.*?)```", text, re.DOTALL)
            for line in block.splitlines() if line.startswith("lungate ")]


def test_every_command_parses():
    for page in "exports.md", "migration.md", "troubleshooting.md", "kubernetes.md":
        assert commands(page)
        for words in commands(page):
            command, rest = cli._find(words)
            cli._Parser(command).parse_intermixed_args(rest)


def test_the_everyday_tasks(fleet, capsys):
    for words in commands("exports.md"):
        if words[0] not in ONLY_PARSED:
            status, reply = fleet.run(capsys, *(
                word.replace("gluster/vol@s1+s2+s3", f"file{fleet.folder}") for word in words))
            assert status == 0, (words, reply)
    assert not fleet.served[A]
    assert (fleet.folder / "db1.img").stat().st_size == 200 << 30
