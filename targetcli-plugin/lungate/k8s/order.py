"""What a claim and its StorageClass ask for."""

import math
from dataclasses import dataclass

from kubernetes.utils import parse_quantity

from lungate import values
from lungate.errors import LungateError, invalid, unknown_name
from lungate.exports import parse_gateway
from lungate.k8s.manifest import ONE_NODE, Object, parse_file_system

_DEFAULTS = {"volume": "", "gateways": "", "chap": "one-way", "blockSize": "512", "fsType": "ext4"}
_PLACEHOLDER = "{name}"
_MIB = 1 << 20


@dataclass(frozen=True)
class Order:
    volume: str
    gateways: list[str]
    size: int
    block_size: int
    chap: str
    file_system: str

    @property
    def addresses(self) -> list[str]:
        return [parse_gateway(text, 0).address for text in self.gateways]


def read_order(name: str, claim: Object, storage_class: Object) -> Order:
    spec = claim["spec"]
    # Whoever asks for a copy must not be given an empty disk.
    for field in "dataSource", "dataSourceRef", "selector":
        if spec.get(field):
            raise LungateError("unsupported", f"Lungate cannot provision a claim with a {field}")
    for mode in spec["accessModes"]:
        if mode != ONE_NODE:
            raise LungateError("unsupported", f"a new volume cannot be {mode}, only {ONE_NODE}, "
                               "since it takes writes from every node that attaches it; to share "
                               "finished data, see 'lungate k8s manifest --read-only'")
    size = math.ceil(parse_quantity(spec["resources"]["requests"]["storage"]) / _MIB) * _MIB
    try:
        return _read_parameters(name, size, storage_class.get("parameters", {}))
    except LungateError as error:
        raise invalid(f"StorageClass {storage_class['metadata']['name']}: {error}") from None


def _read_parameters(name: str, size: int, given: dict[str, str]) -> Order:
    for key in sorted(given.keys() - _DEFAULTS.keys()):
        raise invalid(unknown_name("parameter", key, _DEFAULTS))
    parameters = _DEFAULTS | {key: text.strip() for key, text in given.items()}
    # The name holds the claim's UID, so no address can be that of anybody else's volume.
    if _PLACEHOLDER not in parameters["volume"].partition(";")[0]:
        raise invalid(f"volume must be an address with {_PLACEHOLDER} in it, as in "
                      f"rbd/pool/{_PLACEHOLDER}")
    if parameters["chap"] not in ("one-way", "mutual"):
        raise invalid("chap is one-way or mutual")
    order = Order(parameters["volume"].replace(_PLACEHOLDER, name),
                  parameters["gateways"].replace(",", " ").split(), size,
                  values.parse_size(parameters["blockSize"]), parameters["chap"],
                  parse_file_system(parameters["fsType"]))
    if not order.addresses:
        raise invalid("gateways must list their IP addresses")
    return order
