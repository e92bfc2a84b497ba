"""Two hosts must agree on one of two standbys, and follow the LUN back to the preferred gateway."""

from cases import FENCED
from marks import on
from site_under_load import SIZE, Site


@on(FENCED)
def test_ownership_settles_and_fails_back(lab, store, new_volume):
    address = store.address(new_volume(store, SIZE))
    with Site(lab, address, gateways=3, hosts=2, preferred=1) as site:
        preferred, *standbys = site.gateways
        preferred.wait(role="owner")
        with site.under_load():
            preferred.power_off()
            site.gateways = standbys
            site.wait_for_successor(preferred)
        with site.under_load():
            site.gateways = [preferred, *standbys]
            preferred.power_on()
            preferred.wait(role="owner")
        assert site.settled_owner() is preferred
