"""What a LUN says of itself, which must let it take the place of a stock handler's."""

import struct

import pytest

from lab import scsi
from lab.load import MIB
from lab.ring import RingRig

SIZE = 4 * MIB
SERIAL = "0f1e2d3c-4b5a-6978-8796-a5b4c3d2e1f0"
T10_VENDOR, NAA = 1, 3


@pytest.fixture
def store(stores):
    return stores["file"]


def page(lun, code):
    data = lun.command(scsi.inquiry(code, 1024), data_in=1024).check()
    assert data[1] == code
    return data[4:4 + int.from_bytes(data[2:4], "big")]


def designators(lun):
    found, data = {}, page(lun, 0x83)
    while data:
        found[data[1] & 0x3F], data = data[4:4 + data[3]], data[4 + data[3]:]
    return found


def test_standard_inquiry(serve):
    data = serve(SIZE).command(scsi.inquiry(), data_in=255).check()
    assert data[0] == 0
    assert data[8:32] == b"LIO-ORG TCMU device     "


def test_the_naa_follows_from_the_serial(serve):
    lun = serve(SIZE, serial=SERIAL)
    assert page(lun, 0x80).rstrip(b"\0") == SERIAL.encode()
    assert designators(lun)[NAA].hex() == "6001405" + SERIAL.replace("-", "")[:25]


@pytest.mark.parametrize("serial", [SERIAL, "ABCDEF-xyz-123", "7"])
def test_identifiers_match_the_stock_daemons(lab, serve, serial):
    ours = designators(serve(SIZE, serial=serial))
    image = lab.scratch / "stock.img"
    image.write_bytes(bytes(SIZE))
    with RingRig(lab, ["qcow"]) as stock:
        theirs = designators(stock.add_lun(f"qcow/{image}", SIZE, serial=serial))
    assert ours[NAA] == theirs[NAA]
    assert ours[T10_VENDOR] == theirs[T10_VENDOR]


def test_no_page_discloses_the_address(lab, serve, name):
    lun = serve(SIZE)
    codes = page(lun, 0)
    assert {0x00, 0x80, 0x83, 0xB0, 0xB1, 0xB2} <= set(codes)
    for code in None, *codes:
        data = lun.command(scsi.inquiry(code, 1024), data_in=1024).check()
        assert name.encode() not in data and lab.scratch.name.encode() not in data
    assert lun.command(scsi.inquiry(0xEE), data_in=255).sense == scsi.INVALID_FIELD_IN_CDB


def test_block_limits_give_the_kernels_transfer_size(serve):
    limits = page(serve(SIZE, hw_max_sectors=640), 0xB0)
    assert struct.unpack_from(">I", limits, 4) == (640,)


def test_every_unknown_opcode_is_answered(serve):
    """libtcmu drops the commands whose length it cannot tell, which would hang an initiator."""
    lun = serve(SIZE)
    for cdb in b"\x02" + bytes(5), b"\x60" + bytes(11), b"\xc0" + bytes(9), b"\xff" + bytes(9):
        assert lun.command(cdb).sense == scsi.INVALID_OPCODE
        assert lun.command(scsi.TEST_UNIT_READY).good
