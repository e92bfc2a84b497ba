"""What the packages and `cmake --install` put where."""

import re
import subprocess
from pathlib import Path

import pytest
from lungate import __version__
from lungate.commands import COMMANDS

from lab import paths

COMPONENTS = ["common", "handler", "tools", "kubernetes",
              *(f"engine-{name}" for name in ("file", "gluster", "rbd", "sheepdog"))]


def run(*argv, **options):
    return subprocess.run(argv, check=True, capture_output=True, text=True, **options).stdout


@pytest.mark.parametrize("component", COMPONENTS)
def test_both_formats_have_the_same_split_and_version(component):
    def programs_and_data(files):
        return {Path(file).name for file in files
                if not re.search(r"/$|/doc/|/licenses/|\.preset$|/python3/runtime.d/", file)}

    (deb,) = paths.PACKAGES.glob(f"lungate-{component}_{__version__}_*.deb")
    (rpm,) = paths.PACKAGES.glob(f"lungate-{component}-{__version__}-*.rpm")
    in_deb = programs_and_data(line.split()[5] for line in run("dpkg-deb", "-c", deb).splitlines())
    in_rpm = programs_and_data(line.split()[-1] for line in run("rpm", "-qlvp", rpm).splitlines()
                               if line[0] != "d")
    assert in_deb == in_rpm and in_deb


def test_a_prefix_and_destdir_are_honoured(tmp_path):
    run("cmake", "--install", paths.BUILD, "--prefix", "/opt/lungate",
        env={"DESTDIR": str(tmp_path), "PATH": "/usr/bin"})
    root = tmp_path / "opt/lungate"
    assert [*tmp_path.iterdir(), *root.parent.iterdir()] == [root.parent, root]
    units = root / "lib/systemd/system"
    programs = [program for unit in [*units.glob("*.service"), *units.glob("*.d/*")]
                for program in re.findall(r"^Exec\w+=-?(\S+)", unit.read_text(), re.MULTILINE)]
    assert len(programs) == 5 and all((tmp_path / program[1:]).is_file() for program in programs)
    assert run(root / "bin/lungate", "--version") == f"lungate {__version__}\n"
    run(root / "bin/lungate-volume", "create", f"file{tmp_path}/a.img", "--size=1M")
    (handler,) = root.rglob("handler_lungate.so")
    assert str(root) in run("ldd", handler)


def test_each_engine_can_be_left_out(tmp_path):
    for engine in "file", "gluster", "rbd", "sheepdog":
        run("cmake", "-S", paths.SOURCE, "-B", tmp_path, "-G", "Ninja", "-DBUILD_TESTING=OFF",
            f"-DLUNGATE_ENGINE_{engine.upper()}=OFF")
        assert f"engine_{engine}" not in (tmp_path / "build.ninja").read_text()
    run("cmake", "--build", tmp_path, "--target", "lungate-volume")
    refusal = subprocess.run([tmp_path / "bin/lungate-volume", "info", "rbd/pool/image"],
                             capture_output=True, text=True)
    assert "rbd engine's module is not installed" in refusal.stderr


def test_manual_pages_and_completion_know_every_command():
    tool = paths.BUILD / "bin/lungate-volume"
    commands = re.findall(r"^  ([a-z ]+) (?:ADDRESS|SOURCE)", run(tool, "--help"), re.MULTILINE)
    for page, names in ("lungate", COMMANDS), ("lungate-volume", commands):
        text = (paths.SOURCE / f"docs/man/{page}.8").read_text()
        assert len(names) > 10 and not [name for name in names if rf"\fB{name}\fP" not in text]

    def offers(*words):
        return run("bash", "-c", """
            . "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
            _lungate_volume "$1" "${!#}"; echo "${COMPREPLY[@]}"
        """, paths.SOURCE / "block/tool/lungate-volume.bash", tool, *words).split()

    assert offers("") == sorted({name.split()[0] for name in commands})
    assert offers("snapshot", "") == ["create", "delete", "list", "restore"]
    assert offers("copy", "a", "b", "--n") == ["--no-verify"]
