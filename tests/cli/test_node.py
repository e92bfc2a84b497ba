"""The /lungate node in the real configshell, under a root that needs no LIO."""

import pytest
from configshell_fb import ConfigShell, ExecutionError
from fleet import HOST, A, B
from lungate.shell import LungateNode
from targetcli.ui_node import UINode


@pytest.fixture
def shell(fleet, tmp_path):
    shell = ConfigShell(str(tmp_path / "preferences"))
    root = UINode("/", shell=shell)
    root.as_root = True
    LungateNode(root, fleet.site(A))
    shell.run_cmdline("cd /lungate")
    return shell


def test_commands(fleet, shell, capfd):
    shell.run_cmdline(f"create db size=1M volume={fleet.volume('db')} gateway={A},{B}")
    shell.run_cmdline(f"allow db {HOST}")
    shell.run_cmdline("change db chap=mutual")
    assert fleet.served[B]["db"].hosts[HOST].login.mutual
    shell.run_cmdline("db/ info")
    assert fleet.served[B]["db"].iqn in capfd.readouterr().out
    for line in "resize db 1GB", "delete db purge=maybe", "delete db prune=true", "resize db":
        with pytest.raises(ExecutionError):
            shell.run_cmdline(line)
    shell.run_cmdline("delete db purge=false")
    assert not fleet.served[B] and (fleet.folder / "db.img").exists()


def test_help_and_completion(fleet, shell):
    fleet.create()
    node = shell._current_node
    assert {"gateway_add", "host_config", "import"} <= set(node.list_commands())
    assert "gateway=ADDRESS,..." in node.get_command_description("create")
    assert node.get_command_syntax("resize")[0].split()[:3] == ["resize", "name", "size"]
    assert shell._complete_token_kparam("chap=m", "/lungate", "create", [], {}) == ["chap=mutual "]
    assert node.ui_complete_resize({}, "d", "name") == ["db "]
