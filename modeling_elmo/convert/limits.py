"""Limits on the unpacked size of an untrusted checkpoint."""

from pathlib import Path

from ..model.errors import InputError

# The largest published model, `original` with its softmax, is 2 GB.
MAX_UNPACKED_BYTES = 8 * 2**30
MAX_ARCHIVE_MEMBERS = 10_000


def check_unpacked_size(path: Path, size: int) -> None:
    if size > MAX_UNPACKED_BYTES:
        raise InputError(
            f"{path} would unpack to more than {MAX_UNPACKED_BYTES // 2**30} GiB, which no ELMo "
            "checkpoint needs. Use a file that holds just one model."
        )
