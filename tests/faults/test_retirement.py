"""`lungate-volume retire` against gateways that serve the volume, on the ring rig."""

from cases import FENCED, UNFENCED, X, Y
from marks import on

from lab import scsi
from lab.load import MIB


@on(FENCED + UNFENCED, ci=["gluster"])
def test_live_gateways_give_up_a_retired_volume(share, store, name, tool):
    address = store.address(name)
    paths = share()
    paths[0].write(0, X)
    serial = tool("info", address)["ownership"]["serial"]
    tool.refusal("in-use", "retire", address, "--serial=another")
    tool.refusal("in-use", "require", address, "--serial=another", "--changes=", "--force")
    paths[0].write(8, X)

    tool("retire", address, "--serial", serial)
    for path in paths:
        assert not path.try_write(0, Y).good
        assert "moved to another volume" in path.wait(state="not-ready")["trouble"]
        assert not path.gateway.logged("confirm a takeover")
        assert path.try_write(0, Y).key == scsi.NOT_READY

    tool("require", address, "--serial", serial, "--changes=", "--force")
    paths[0].wait(state="ready")
    paths[0].take_over()
    paths[0].wait(role="owner")
    assert paths[0].read(0, 16) == X + X
    paths[0].write(0, Y)


@on(FENCED + UNFENCED, ci=[])
def test_a_dead_owner_needs_confirming_only_without_a_fence(gateways, store, name, kind, tool):
    address = store.address(name)
    (gateway,) = gateways(1)
    gateway.serve(address, 16 * MIB, serial="the-lun").write(0, X, queue=True)
    gateway.rig.kill()
    retire = ["retire", address, "--serial=the-lun"]
    if kind in UNFENCED:
        assert "--confirm" in tool.refusal("in-use", *retire)
        assert tool("info", address)["ownership"]["held"]
        retire.append("--confirm")
    tool(*retire)
    ownership = tool("info", address)["ownership"]
    assert (ownership["held"], ownership["serial"], ownership["generation"]) == (
        False, "(retired)", 2)
