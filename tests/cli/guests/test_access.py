"""Who gets in, as the real LIO decides it."""

import steps

HOST, OTHER = "iqn.2027-01.com.example:host1", "iqn.2027-01.com.example:host2"


def test_nobody_logs_in_until_allowed(rig):
    a, b = rig.a, rig.b
    export = steps.create(rig, "guarded")
    serial = export["luns"][0]["serial"]

    def admits(*login):
        return [steps.inquire(rig, gateway, export, *login) for gateway in (a, b)] == [serial] * 2

    def refuses(*login):
        return [steps.inquire(rig, gateway, export, *login) for gateway in (a, b)] == [None] * 2

    assert refuses(HOST)
    a.lungate(f"allow guarded {HOST.upper()}")
    steps.wait_until_well(a, "guarded")
    assert admits(HOST) and refuses(OTHER)
    listing = ["iscsi-ls", "-i", HOST, f"iscsi://{a.address}"]
    assert f"{b.address}:3260,2" in rig.lab.run(listing).stdout

    b.lungate("set guarded --chap one-way --discovery-chap one-way")
    a.lungate("allow guarded any")
    shown = a.ask("show guarded --secrets")["export"]
    own, anyone = (f"{host['user']}%{host['secret']}" for host in shown["hosts"])
    assert refuses(HOST) and refuses(OTHER) and refuses(OTHER, own) and refuses(HOST, anyone)
    assert admits(HOST, own) and admits(OTHER, anyone)
    assert rig.lab.run(listing, check=False).returncode
    discovery = "{user}%{secret}".format(**shown["discovery"])
    assert export["iqn"] in rig.lab.run([*listing[:-1], f"iscsi://{discovery}@{a.address}"]).stdout

    a.lungate("deny guarded any")
    assert admits(HOST, own) and refuses(OTHER, anyone)
    assert not any(a.ask("apply")["changes"].values())
    a.lungate("delete guarded --purge")
    demand = "/sys/kernel/config/target/iscsi/discovery_auth/enforce_discovery_auth"
    assert b.guest.run(["cat", demand]).stdout == "0\n"


def test_discovery_lists_what_a_host_may_use_and_takes_its_login(rig):
    a, b, host = rig.a, rig.b, rig.host.guest

    def discover(login=None):
        """open-iscsi offers the login in discovery too, as it does for oVirt."""
        settings = "".join(f"{kind}.auth.{key} = {value}\n" for kind in (
            "discovery.sendtargets", "node.session") for key, value in {
            "authmethod": "CHAP", "username": login["user"],
            "password": login["secret"]}.items()) if login else ""
        host.shell("rm -rf /etc/iscsi/send_targets/*")
        host.run(["tee", "/etc/iscsi/iscsid.conf"], input=settings)
        found = host.run(["iscsiadm", "--mode", "discovery", "--type", "sendtargets", "--portal",
                          a.address], check=False)
        return sorted(found.stdout.splitlines())

    def paths(export):
        return [f"{gateway.address}:3260,{tag} {export['iqn']}"
                for tag, gateway in enumerate((a, b), 1)]

    def first_login():
        return a.ask("show mine --secrets")["export"]["hosts"][0]

    settings = host.run(["cat", "/etc/iscsi/iscsid.conf"]).stdout
    steps.create(rig, "theirs", f"--allow {OTHER}")
    mine = steps.create(rig, "mine", f"--allow {rig.host.initiator.name} --chap one-way")
    assert discover() == paths(mine)
    # This is why the login has to be demanded.
    assert discover(first_login()) == []

    a.lungate("set mine --shared-login")
    login = first_login()
    assert discover(login | {"secret": "not-the-secret"}) == []
    assert discover(login) == paths(mine)
    host.run(["iscsiadm", "--mode", "node", "--loginall", "all"])
    steps.detach(rig)
    a.lungate("set mine --discovery-chap off")
    a.lungate(f"deny mine {rig.host.initiator.name}")
    assert discover() == []
    assert not any(a.ask("apply")["changes"].values())
    host.run(["tee", "/etc/iscsi/iscsid.conf"], input=settings)
    steps.detach(rig)
    for name in "mine", "theirs":
        a.lungate(f"delete {name} --purge")


def test_gateway_add_waits_for_reservations_to_go(rig):
    a, b, host = rig.a, rig.b, rig.host.guest
    steps.create(rig, "single", f"--allow {rig.host.initiator.name}", [a])
    (device,) = steps.attach(rig, "single")
    host.run(["sg_turs", "--number=3", device], check=False)
    host.run(["sg_persist", "--out", "--register", "--param-sark=1", device])
    host.run(["sg_persist", "--out", "--reserve", "--param-rk=1", "--prout-type=5", device])
    assert a.ask(f"gateway add single {b.address}")["error"]["kind"] == "in-use"
    host.run(["sg_persist", "--out", "--clear", "--param-rk=1", device])
    sessions = host.run(["ls", "/sys/class/iscsi_session"]).stdout
    a.lungate(f"gateway add single {b.address}")
    assert host.run(["ls", "/sys/class/iscsi_session"]).stdout == sessions

    a.lungate(f"lun add single --size 8M --block-size 4096 "
              f"--volume {rig.stores['gluster'].address('second.img')}")
    first, second = steps.attach(rig, "single")
    assert host.run(["blockdev", "--getss", second]).stdout == "4096\n"
    a.lungate("set single --preferred none")
    b.lungate("takeover single")
    assert {lun["owner"] for lun in a.ask("status single")["exports"][0]["luns"]} == {b.address}
    a.lungate(f"gateway remove single {b.address}")
    host.run(["dd", "if=/dev/zero", f"of={first}", "count=8", "oflag=direct"])
    assert not b.guest.shell("find /sys/kernel/config/target -name '*single*'").stdout
    steps.detach(rig)
    a.lungate("lun remove single 1")
    a.lungate("delete single --purge")
