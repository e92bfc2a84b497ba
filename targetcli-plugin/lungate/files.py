"""Writing a file so that a crash leaves the old one or the new one."""

import fcntl
import os
from pathlib import Path


def write_atomically(path: Path, text: str, mode: int = 0o600) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    # One name, so that the next attempt clears away the secrets that a killed one has left.
    temporary = path.with_name(f".{path.name}.new")
    folder = os.open(path.parent, os.O_DIRECTORY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        temporary.unlink(missing_ok=True)
        with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "w",
                  encoding="utf-8") as file:
            os.fchmod(file.fileno(), mode)
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, path)
        os.fsync(folder)
    finally:
        temporary.unlink(missing_ok=True)
        os.close(folder)
