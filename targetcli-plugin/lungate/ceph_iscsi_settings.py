"""What ceph-iscsi keeps on each gateway: its client's name, and the key to its CHAP passwords."""

from __future__ import annotations

import base64
import configparser
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from lungate.cfgstring import DEFAULT_CLIENT
from lungate.errors import LungateError, invalid

PATH = Path("/etc/ceph/iscsi-gateway.cfg")
_DEFAULT_CONF = Path("/etc/ceph/ceph.conf")


class Settings:
    """Without the file, ceph-iscsi's defaults."""

    def __init__(self) -> None:
        parser = configparser.ConfigParser()
        try:
            self.exists = bool(parser.read(PATH))
            name = parser.get("config", "cluster_client_name", fallback=f"client.{DEFAULT_CLIENT}")
            folder = Path(parser.get("config", "ceph_config_dir", fallback=_DEFAULT_CONF.parent))
            self._conf = folder / f"{parser.get('config', 'cluster_name', fallback='ceph')}.conf"
            self._key_path = folder / parser.get("config", "priv_key", fallback="iscsi-gateway.key")
        except (configparser.Error, UnicodeError) as error:
            # The parser's message quotes the line, which may hold the API's password.
            raise invalid(f"{PATH} is not a valid INI file ({type(error).__name__})") from None
        self.client_id = name.removeprefix("client.")

    def cfgstring(self, pool: str, image: str) -> str:
        options = "" if self._conf == _DEFAULT_CONF else f";conf={self._conf}"
        if self.client_id != DEFAULT_CLIENT:
            options += f";id={self.client_id}"
        return f"rbd/{pool}/{image}{options}"

    @cached_property
    def _key(self) -> Any:
        try:
            from cryptography.hazmat.primitives.serialization import load_pem_private_key
        except ImportError:
            raise LungateError("failed", "the CHAP passwords are encrypted; install "
                               "python3-cryptography to read them") from None
        try:
            return load_pem_private_key(self._key_path.read_bytes(), None)
        except OSError as error:
            problem = error.strerror
        except (ValueError, TypeError):
            problem = "it is not a private key in PEM form without a passphrase"
        raise invalid(f"the CHAP password is encrypted, and {self._key_path} cannot be read: "
                      f"{problem}; run this on a gateway that has ceph-iscsi's key")

    def decrypt(self, password: str) -> str:
        key = self._key
        from cryptography.hazmat.primitives import hashes
        from cryptography.hazmat.primitives.asymmetric import padding, rsa

        if isinstance(key, rsa.RSAPrivateKey):
            # Passwords that were set by ceph-iscsi 2 have the second.
            for digest in hashes.SHA256(), hashes.SHA1():
                with suppress(ValueError):
                    return key.decrypt(base64.b64decode(password),
                                       padding.OAEP(padding.MGF1(digest), digest, None)).decode()
        raise invalid(f"the CHAP password was not encrypted with {self._key_path}")
