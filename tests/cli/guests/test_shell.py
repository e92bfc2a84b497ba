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
        top count=1
        doctor
        delete typed purge=true
        """)
    assert "gateway=ADDRESS,..." in result.stdout
    assert "Exports: 1" in result.stdout and "typed.0" in result.stdout
    assert "never shrunk" in result.stderr + result.stdout
    assert "ENGINE ms" in result.stdout
    assert "systemctl enable --now lungate-apply.service" in result.stdout
    assert "typed is deleted" in result.stdout
