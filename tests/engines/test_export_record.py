"""compare, require and retire: the steps that move a LUN to another volume."""

import pytest

from driver import MIB, TIB, Disk, noise


def test_compare_names_the_first_byte_that_differs(create, unmade, serve, tool):
    first, second = create(40 * MIB), unmade(40 * MIB)
    with serve(first) as disk:
        disk.write(MIB + 3, noise(3 * MIB))
    tool("copy", first.address, second.address)
    disk = serve(second)
    # Zeros that were written equal a hole.
    disk.write(16 * MIB, bytes(MIB))
    assert tool("compare", first.address, second.address + ";readonly")["equal"]

    for offset in 40 * MIB - 1, 30 * MIB + 7, 29 * MIB + 9, 0:
        disk.write(offset, b"x")
        for pair in (first.address, second.address), (second.address, first.address):
            assert tool.refusal("mismatch", "compare", *pair).endswith(f"at byte {offset}")
        if offset:
            assert tool("compare", *pair, "--size", offset)["equal"]


def test_compare_wants_equal_sizes_unless_given_one(create, tool):
    pair = create(MIB).address, create(2 * MIB).address
    assert f"ends at byte {MIB}" in tool.refusal("mismatch", "compare", *pair)
    tool.refusal("mismatch", "compare", *pair, "--size=2M")
    tool.refusal("invalid", "compare", *pair, "--size=0")
    assert tool("compare", *pair, "--size=1M")["equal"]


@pytest.mark.only("file-xfs")
def test_compare_skips_common_holes(create, tool):
    assert tool("compare", create(64 * TIB).address, create(64 * TIB).address)["equal"]


def test_required_changes_only_grow_unless_forced(create, unmade, serve, tool):
    volume, copy = create(), unmade()
    require = "require", volume.address, "--serial=one", "--changes"
    assert tool("info", volume.address)["export"] is None
    with serve(volume) as disk:
        for changes in "a=1", "a=1", "a=2 b=1":
            tool(*require, changes)
        for changes in "a=1 b=1", "a=3", "":
            assert "a=2 b=1" in tool.refusal("exists", *require, changes)
        tool(*require, "a=3", "--force")
        disk.write(0, b"still served")
    assert tool("info", volume.address)["export"] == {"serial": "one", "changes": "a=3",
                                                      "retired": False}
    tool("copy", volume.address, copy.address)
    assert tool("info", copy.address)["export"] is None
    tool("disown", volume.address, "--confirm")
    assert tool("info", volume.address)["export"] is None


@pytest.mark.only("file")
def test_bad_serials_and_changes_are_refused(create, tool):
    address = create().address
    for changes in "a", "a=", "a=x", "a=-1", "a" * 510 + "=1":
        assert "--changes" in tool.refusal("invalid", "require", address, "--serial=one",
                                           "--changes", changes)
    assert "--changes" in tool.refusal("invalid", "require", address, "--serial=one")
    for serial in [], ["--serial="], ["--serial=(retired)"], ["--serial", "s" * 256]:
        assert "--serial" in tool.refusal("invalid", "retire", address, *serial)
    assert tool("info", address)["export"] is None


def test_a_volume_is_retired_beside_its_readers(lab, create, tool):
    volume = create()
    with Disk(lab, volume.address + ";readonly", volume.size) as disk:
        assert disk.trouble() is None
        tool("retire", volume.address, "--serial=one", "--record-only")
        assert disk.read(0, 4) == bytes(4)
    assert tool("info", volume.address)["export"]["retired"]


def test_a_retired_volume_returns_only_by_force(create, tool):
    address = create().address
    require = "require", address, "--serial=one", "--changes=a=1"
    tool(*require)
    assert "serial one" in tool.refusal("in-use", "retire", address, "--serial=two")
    for _ in range(2):
        tool("retire", address, "--serial=one")
        info = tool("info", address)
        assert info["export"] == {"serial": "one", "changes": "a=1", "retired": True}
        assert info["ownership"]["serial"] == "(retired)" and not info["in_use"]
    assert "retired" in tool.refusal("exists", *require)
    assert "retired" in tool.refusal("exists", "require", address, "--serial=two", "--changes=")
    tool(*require, "--force")
    info = tool("info", address)
    assert info["ownership"] is None and not info["export"]["retired"]
