"""The /lungate node in the real targetcli."""


def test_commands_help_and_the_tree(rig):
    a = rig.a
    volume = rig.stores["gluster"].address("typed.img")
    result = a.guest.run(["lungate", "shell"], timeout=600, input=f"""
        set global auto_save_on_exit=false
        cd /lungate
        help create
        create typed size=64M volume={volume} gateway={a.address},{rig.b.address}
        allow typed iqn.2027-01.com.example:host1
        resize typed 1M
        change typed chap=one-way
        ls /
        delete typed purge=true
        """)
    assert "gateway=ADDRESS,..." in result.stdout
    assert "Exports: 1" in result.stdout and "typed.0" in result.stdout
    assert "never shrunk" in result.stderr + result.stdout
    assert "typed is deleted" in result.stdout
    assert a.lungate("shell /lungate show typed", check=False).returncode == 1


def test_completion_in_the_shell(rig):
    script = """
import sys
from configshell_fb import ConfigShell
from lungate import shell
def complete(self, line):
    print(self._complete_token_command("gateway_", "/lungate", ""),
          self._complete_token_kparam("chap=m", "/lungate", "create", [], {}))
ConfigShell.run_cmdline = complete
shell.start_targetcli(["ls"])
"""
    offered = rig.a.guest.run(["/usr/bin/python3", "-c", script]).stdout
    assert all(word in offered for word in ("gateway_add", "gateway_remove", "chap=mutual"))
