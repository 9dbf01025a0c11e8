"""Listing a zip file, refusing broken and hostile ones before anything is expanded."""

import zipfile
import zlib
from pathlib import Path

from s2bt.errors import S2btError

MAX_MEMBERS = 200_000
MAX_BYTES = 64 << 30
MAX_RATIO = 200  # Of a member over RATIO_FROM bytes. Imagery is already compressed, or shrinks a few times.
RATIO_FROM = 256 << 20


def open_zip(path: Path) -> zipfile.ZipFile:
    try:
        archive = zipfile.ZipFile(path)
    except (zipfile.BadZipFile, NotImplementedError, UnicodeDecodeError):
        raise S2btError(f"{path} is truncated or is not a zip file. Download it again.") from None
    members = archive.infolist()
    total = sum(member.file_size for member in members)
    if len(members) > MAX_MEMBERS or total > min(MAX_BYTES, max(RATIO_FROM, MAX_RATIO * path.stat().st_size)):
        archive.close()
        raise S2btError(
            f"{path} expands to {total / 1e9:.1f} GB in {len(members):,} files, past the limits ({MAX_BYTES >> 30} GB, "
            f"{MAX_RATIO} times its size, {MAX_MEMBERS:,} files). If you trust it, unzip it and give the folder."
        )
    return archive


def read_member(archive: zipfile.ZipFile, name: str, most: int) -> bytes:
    """At most `most` bytes of a member."""
    try:
        with archive.open(name) as file:
            return file.read(most)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise S2btError(f"{name} in {archive.filename} is damaged ({error}). Download it again.") from None
