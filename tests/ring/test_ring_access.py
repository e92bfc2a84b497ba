"""Commands that LIO does not check must still respect its mappings, which are played here."""

import pytest

from lab import scsi
from lab.load import MIB
from lab.ring import default_serial, put

DATA = b"\x5a" * 512
READ_ONLY, WRITABLE = 1, 0
ZERO_WITHOUT_DATA = scsi.write_same(0, 1, no_data=True)


class Export:
    """A LUN that holds DATA, as LUN 0 of a target of its own."""

    def __init__(self, rig, store, name):
        store.create(name, MIB)
        self.lun = rig.add_lun(f"lungate/{store.address(name)}", MIB).wait_ready()
        self.lun.write(0, DATA)
        self.target = scsi.copy_target(default_serial(self.lun.cfgstring))
        self.group = rig.root / f"sys/kernel/config/target/iscsi/iqn.{name}/tpgt_1"
        (self.group / "np/192.0.2.11:3260").mkdir(parents=True)
        put(self.group / "attrib/generate_node_acls", 0)
        put(self.lun.configfs / "alua/default_tg_pt_gp/members", f"iSCSI/iqn.{name}/tpgt_1/lun_0")
        self.allow("a", WRITABLE)

    def allow(self, host, write_protect, lun=0):
        mapping = self.group / "acls" / host / "lun_7"
        put(mapping / "write_protect", write_protect)
        (mapping / "link").unlink(missing_ok=True)
        (mapping / "link").symlink_to(f"../../../lun/lun_{lun}")

    def open_to_all(self, write_protect):
        put(self.group / "attrib/generate_node_acls", 1)
        put(self.group / "attrib/demo_mode_write_protect", write_protect)

    def reserve(self):
        put(self.lun.configfs / "pr/res_holder", "SPC-3 Reservation: iSCSI Initiator: a")

    def copy(self, source, destination):
        return self.lun.command(*scsi.extended_copy(source.target, destination.target, (1, 0, 1)))

    def is_intact(self):
        return self.lun.read(0, 1) == DATA


@pytest.fixture
def one(shared_rig, stores, name):
    return Export(shared_rig, stores["file"], name)


@pytest.fixture
def other(shared_rig, stores, name):
    return Export(shared_rig, stores["file"], name + "b")


def test_nothing_writes_where_every_mapping_is_read_only(one):
    one.allow("a", READ_ONLY)
    one.allow("b", WRITABLE, lun=10)
    assert one.lun.command(ZERO_WITHOUT_DATA).sense == scsi.WRITE_PROTECTED
    assert one.copy(one, one).sense == scsi.WRITE_PROTECTED
    for cdb in scsi.write(0, 1), scsi.orwrite(0, 1), scsi.write_same(0, 1), scsi.unmap((0, 1))[0]:
        assert one.lun.command(cdb, data_in=512).sense == scsi.WRITE_PROTECTED
    assert one.lun.command(scsi.mode_sense(), data_in=255).check()[2] & 0x80
    assert one.is_intact()
    one.allow("a", WRITABLE)
    one.lun.write(0, bytes(512))


@pytest.mark.parametrize("doubt", [
    lambda export: export.allow("b", READ_ONLY),
    lambda export: export.open_to_all(READ_ONLY),
    lambda export: put(export.lun.configfs / "statistics/scsi_dev/ports", 2),
], ids=["acl", "demo-mode", "unlisted-export"])
def test_offloads_are_refused_where_some_host_may_not_write(one, doubt):
    doubt(one)
    assert one.lun.command(ZERO_WITHOUT_DATA).sense == scsi.INVALID_FIELD_IN_CDB
    assert one.copy(one, one).sense == scsi.UNREACHABLE_COPY_TARGET
    assert one.is_intact()
    one.lun.command(scsi.write_same(0, 1), bytes(512)).check()


def test_a_reservation_stops_a_write_without_data(one):
    one.reserve()
    assert one.lun.command(ZERO_WITHOUT_DATA).sense == scsi.INVALID_FIELD_IN_CDB
    assert one.is_intact() and one.copy(one, one).good


@pytest.mark.parametrize("difference", [
    lambda export: export.allow("b", WRITABLE),
    lambda export: export.allow("a", READ_ONLY),
    lambda export: export.allow("a", WRITABLE, lun=1),
    lambda export: export.open_to_all(WRITABLE),
    lambda export: export.reserve(),
    lambda export: put(export.group / "acls/a/auth/password", "another secret"),
    lambda export: put(export.group / "attrib/authentication", 1),
    lambda export: put(export.group / "enable", 0),
    lambda export: (export.group / "np/192.0.2.12:3260").mkdir(),
], ids=["host", "read-only", "unmapped", "open", "reserved", "secret", "chap", "off", "portal"])
def test_a_copy_reaches_only_a_lun_with_the_same_rules(one, other, difference):
    assert one.copy(one, other).good and not other.is_intact()
    other.lun.write(0, DATA)
    difference(other)
    for source, destination in (one, other), (other, one), (other, other):
        assert one.copy(source, destination).sense == scsi.UNREACHABLE_COPY_TARGET
    assert one.is_intact() and other.is_intact()


def test_an_acl_can_shut_a_host_out_of_a_lun_that_is_open_to_all(one, other):
    one.open_to_all(WRITABLE)
    other.open_to_all(WRITABLE)
    assert one.copy(other, one).good
    other.allow("b", WRITABLE, lun=1)
    assert one.copy(other, one).sense == scsi.UNREACHABLE_COPY_TARGET
