"""What moves a LUN between healthy gateways, and what must not, on the ring rig."""

import time

import pytest
from cases import FENCED, UNFENCED, Writer, X, Y
from marks import on

from lab import scsi
from lab.load import MIB
from lab.machine import LabError, wait_for
from lab.ring import put

SIZE = 16 * MIB
ONE = on(["gluster"], ci=["gluster"])


@on(FENCED, ci=["gluster"])
def test_probes_and_reads_leave_ownership_alone(share):
    a, b = share()
    a.write(0, X)
    for _ in range(30):
        assert b.probe().good and b.capacity() == SIZE and b.optimized_groups() == [1]
        for cdb in scsi.inquiry(), scsi.inquiry(0x83), scsi.mode_sense():
            b.send(cdb, data_in=255).check()
        b.send(scsi.synchronize_cache()).check()
        assert b.read(0, 8) == X
        time.sleep(0.1)
    assert a.status()["role"] == "owner" and b.status()["takeovers"] == 0


@ONE
def test_between_two_owners_the_last_one_stays_optimized(share):
    """A host that found both paths equal would write through both."""
    a, b = share()
    b.release()
    a.release()
    for path in a, b:
        path.wait(role="standby", owner="")
        assert path.optimized_groups() == [1]
    b.resume()
    for path in a, b:
        path.wait(owner_group=2)
        assert path.optimized_groups() == [2]


@on(FENCED + UNFENCED, ci=["gluster"])
def test_alternating_writes_stay_correct_and_the_log_blames_the_path_policy(share):
    paths = share()
    for number in range(7):
        data = bytes([number + 1]) * 512
        paths[number % 2].write(0, data)
        assert [path.read(0, 1) for path in paths] == [data, data]
    assert [path.gateway.logged("path policy") for path in paths] == [1, 1]


@on(FENCED + UNFENCED, ci=["gluster"])
def test_growth_reaches_every_gateway_even_one_that_was_down(share, store, name, tool):
    a, b, c = share(3)
    c.gateway.rig.stop()
    with Writer(a).running() as writer:
        with pytest.raises(OSError):
            b.lun.resize(2 * SIZE)
        tool("grow", store.address(name), "--size", 2 * SIZE)
        b.lun.resize(2 * SIZE)
        a.wait(size=2 * SIZE)
        writer.wait_for_progress()
    assert b.lun.command(scsi.TEST_UNIT_READY).sense == scsi.CAPACITY_CHANGED
    last = 2 * SIZE // 512 - 8
    a.write(last, X)
    c.gateway.rig.start()
    c.wait(state="ready", size=2 * SIZE)
    for path in a, b, c:
        assert path.capacity() == 2 * SIZE
        assert path.read(last, 8) == X and path.read(0, 2048) == writer.model
    assert [path.status()["takeovers"] for path in (a, b, c)] == [1, 0, 0]


@ONE
def test_reservations_keep_a_lun_on_its_gateway(gateways, store, name):
    first, second = gateways(2)
    a = first.serve(store.address(name), SIZE, reservations=True)
    a.write(0, X, queue=True)
    b = second.serve(store.address(name), SIZE)
    assert "emulate_pr=0" in b.wait(state="needs-operator")["trouble"]
    first.rig.stop()
    assert b.try_write(0, Y).sense == scsi.NEEDS_OPERATOR
    first.rig.start()
    a.wait(role="owner", reservations=True)
    put(a.lun.configfs / "attrib/emulate_pr", 0)
    b.write(0, Y, queue=True)
    assert second.logged("reservations are on") == 1


@ONE
def test_another_luns_volume_is_refused_until_an_operator_confirms(gateways, store, name):
    first, second = gateways(2)
    first.serve(store.address(name), SIZE, serial="the-first").write(0, X, queue=True)
    first.rig.stop()
    b = second.serve(store.address(name), SIZE, serial="another")
    assert "the-first" in b.wait(state="needs-operator")["trouble"]
    assert b.send(scsi.read(0, 8), data_in=4096).sense == scsi.NEEDS_OPERATOR
    assert b.try_write(0, Y).sense == scsi.NEEDS_OPERATOR
    b.take_over(confirmed=True)
    b.wait(state="ready", role="owner")
    assert b.read(0, 8) == X


@on(["gluster", "rbd"], ci=["gluster"])
def test_settings_that_cannot_fence_admit_one_gateway(gateways, lab, stores, store, name, kind):
    if kind == "rbd":
        store.cluster.rbd("feature", "disable", name, "object-map", "fast-diff", "exclusive-lock")
    else:
        store.volume.set("cluster.quorum-type", "none")
    first, second = gateways(2)
    a = first.serve(store.address(name), SIZE)
    a.write(0, X, queue=True)
    b = second.serve(store.address(name), SIZE)
    remedy = b.wait(state="needs-operator")["trouble"].partition("run: ")[2]
    assert b.try_write(0, Y).sense == scsi.NEEDS_OPERATOR
    lab.run(["sh", "-c", remedy], env={"CEPH_CONF": str(stores.ceph.conf)} if kind == "rbd" else {})
    b.write(0, Y, queue=True)
    assert a.read(0, 8, queue=True) == Y
    assert b.status()["fenced"]


@ONE
def test_release_resume_and_takeover(share, store, name):
    a, b = share()
    a.write(0, X)
    status = a.wait(writes=1)
    assert (status["address"], status["owner"]) == (store.address(name), "gateway1/lun0")
    assert (status["fenced"], status["last_error"]) == (True, "")
    a.release()
    b.wait(role="owner")
    assert "drained" in a.wait(state="not-ready", drained=True)["last_error"]
    assert a.probe().sense == a.try_write(0, Y).sense == scsi.PORT_UNAVAILABLE
    a.resume()
    a.wait(state="ready", role="standby", owner="gateway2/lun0", trouble="")
    a.take_over()
    a.wait(role="owner")
    assert b.try_write(0, Y).sense == scsi.PORT_ON_STANDBY
    assert a.read(0, 8) == X
    with pytest.raises(LabError, match="no Lungate backstore named absent"):
        a.gateway.bus.release("absent")


@on(["gluster", "rbd"])
def test_failback_waits_for_the_hosts_and_backs_off(share):
    def stays_with(path, seconds):
        time.sleep(seconds)
        assert path.status()["role"] == "owner"

    other, preferred = share()
    other.gateway.log_in("iqn.2027-01.org.lungate:one", "iqn.2027-01.org.lungate:two")
    preferred.gateway.log_in("iqn.2027-01.org.lungate:one")
    preferred.set_preferred(True)
    stays_with(other, 15)
    preferred.gateway.log_in("iqn.2027-01.org.lungate:two", "iqn.2027-01.org.lungate:one")
    preferred.wait(role="owner")
    assert other.try_write(0, X).sense == scsi.PORT_ON_STANDBY
    # A host that cannot follow the LUN gets it back, and the next failback waits twice as long.
    other.write(0, X, queue=True)
    stays_with(other, 15)
    preferred.wait(role="owner")
    assert preferred.read(0, 8) == X


@on(["gluster"])
def test_a_drained_gateway_gives_up_and_does_not_fail_back(share):
    preferred, other = share()
    preferred.set_preferred(True)
    put(preferred.gateway.drain_file, "")
    other.wait(role="owner")
    preferred.gateway.rig.stop()
    preferred.gateway.rig.start()
    time.sleep(15)
    assert preferred.probe().sense == scsi.PORT_UNAVAILABLE
    assert preferred.status()["takeovers"] == 0
    preferred.gateway.drain_file.unlink()
    preferred.wait(state="ready", role="owner")


@on(FENCED + UNFENCED, ci=["gluster"])
def test_a_dead_gateways_volume_is_kept_until_it_is_disowned(gateways, store, name, tool):
    address = store.address(name)
    first, second = gateways(2)
    a = first.serve(address, SIZE, serial="the-first")
    a.write(0, X, queue=True)
    assert "is alive" in tool.refusal("in-use", "disown", address, "--confirm")
    a.write(8, X)
    first.rig.kill()
    info = tool("info", address)
    assert info["in_use"]
    assert info["ownership"] == {"held": True, "owner": "gateway1/lun0", "serial": "the-first",
                                 "generation": 1, "has_hosts": False}
    assert "gateway1/lun0" in tool.refusal("in-use", "delete", address)
    assert "--confirm" in tool.refusal("invalid", "disown", address)
    tool("disown", address, "--confirm")
    assert tool("info", address)["ownership"] is None
    b = second.serve(address, SIZE, serial="another")
    assert b.read(0, 16, queue=True) == X + X
    b.write(0, Y, queue=True)
    second.rig.stop()
    wait_for("a clean release", lambda: not tool("info", address)["ownership"]["held"])
    tool("delete", address)


@ONE
def test_a_damaged_record_needs_an_operator(gateways, lab, store, name, tool):
    lab.run(["setfattr", "-n", "user.lungate.owner", "-v", "junk", store.volume.mount() / name])
    assert "disown" in tool.refusal("in-use", "delete", store.address(name))
    a = gateways(2)[0].serve(store.address(name), SIZE)
    assert "damaged" in a.wait(state="needs-operator")["trouble"]
    a.take_over(confirmed=True)
    a.wait(state="ready", role="owner")


@on(FENCED, ci=["gluster"])
@pytest.mark.parametrize("owner_is_dead", [False, True])
def test_the_last_gateway_takes_the_lun_though_it_has_reservations(share, gateways, store, name,
                                                                   owner_is_dead):
    owner, _ = share()
    owner.write(0, X)
    if owner_is_dead:
        owner.gateway.rig.kill()
    (last,) = gateways(1)
    path = last.serve(store.address(name), 16 * MIB, reservations=True)
    path.wait(state="ready", role="owner")
    path.write(8, Y)
    assert path.read(0, 16) == X + Y
    if not owner_is_dead:
        assert owner.try_write(0, Y).key == scsi.NOT_READY
