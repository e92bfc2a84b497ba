"""One address for gateways that are each another cephx client."""

import pytest

pytestmark = pytest.mark.only("rbd")


def test_the_first_client_with_a_key_is_used(lab, store, create, tool):
    ceph, volume = store.cluster, create()
    location = f"rbd/rbd/{volume.name};conf={ceph.conf}"
    assert tool("info", f"{location};ids=elsewhere+lungate")["size"] == volume.size

    keyring = lab.scratch / "second.keyring"
    ceph.add_client("second", "profile rbd", keyring)
    assert tool("info", f"{location};ids=lungate+second;keyring={keyring}")["size"] == volume.size

    refusal = tool.refusal("denied", "info", f"{location};ids=one+other")
    assert "client.one" in refusal and "client.other" in refusal
