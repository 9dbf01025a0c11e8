"""Output folders with a JSON manifest, and single files, both written whole or not at all.

A folder is written into a staging folder inside it. Renaming that to `READY` commits it; its files then move into
place, the manifest last. A writer killed after the commit is finished by the next one. Only files that a manifest
lists are ever replaced or removed, so a user's own files in the folder are safe.
"""

import contextlib
import glob
import json
import os
import shutil
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from s2bt import __version__
from s2bt.errors import S2btError, listing

FORMATS = {"classifier": 2, "index": 2}  # The version that each kind of folder is written in. Any other's is 1.
MANIFEST = "manifest.json"
STAGING, READY, LOCK, WORK = ".s2bt-staging", ".s2bt-ready", ".s2bt-lock", ".s2bt-work"

Manifest = dict[str, Any]
PathLike = str | os.PathLike[str]


def read_manifest(folder: PathLike, *kinds: str, only: str = "") -> Manifest:
    """The manifest of a folder of one of `kinds`, once its files (whose names start with `only`) are found whole."""
    folder = Path(folder)
    if (folder / READY).exists():
        raise S2btError(f"{folder} is being written, or that was interrupted. Run the command that writes it again.")
    manifest = _parse_manifest(folder, kinds)
    for name, size in manifest["files"].items():
        if name.startswith(only) and (not (folder / name).is_file() or (folder / name).stat().st_size != size):
            raise S2btError(f"{folder / name} is missing or truncated. Copy {folder} again, or remake it.")
    return manifest


def kind_of(folder: PathLike) -> str:
    """What a folder holds, or empty if it has no readable manifest."""
    try:
        return json.loads(Path(folder, MANIFEST).read_bytes())["kind"]
    except (OSError, ValueError, KeyError, TypeError):
        return ""


def _parse_manifest(folder: Path, kinds: tuple[str, ...]) -> Manifest:
    wanted = " or ".join(kinds)
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        kind, version, files = manifest["kind"], int(manifest["format"]), dict(manifest["files"])
    except (FileNotFoundError, NotADirectoryError):
        cause = f"has no {MANIFEST}" if folder.exists() else "does not exist"
        raise S2btError(f"{folder} {cause}. Give the {wanted} folder that s2bt wrote.") from None
    except (ValueError, KeyError, TypeError):
        raise S2btError(f"{folder / MANIFEST} is damaged or is not s2bt's. Use another folder.") from None
    if version > (newest := FORMATS.get(str(kind), 1)):
        raise S2btError(f"{folder} has format {version}, and this s2bt reads up to {newest}. Upgrade s2bt.")
    if kind not in kinds:
        raise S2btError(f"{folder} is a folder of kind '{kind}', not '{wanted}'. Use another folder.")
    if any(Path(name).is_absolute() or ".." in Path(name).parts for name in files):
        raise S2btError(f"{folder / MANIFEST} lists files outside its folder. Remake the folder.")
    return manifest


@dataclass
class Output:
    """A locked output folder. Write new files at `path(name)`, then `commit`."""

    folder: Path
    kind: str
    previous: Manifest = field(default_factory=dict)  # Empty for a new folder.

    def path(self, name: str) -> Path:
        self._claim([name])
        path = self.folder / STAGING / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def work(self, name: str) -> Path:
        """A place for a file or folder that lasts only as long as this run."""
        path = self.folder / WORK / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def current(self, name: str) -> Path:
        """Where the newest version of a file is: staged, or else published."""
        staged = self.folder / STAGING / name
        return staged if staged.exists() else self.folder / name

    def commit(
        self, fields: Manifest, keep: tuple[str, ...] = (), drop: Callable[[str], bool] = lambda name: False
    ) -> None:
        """Publishes the staged files. Earlier files go, except those whose names start with one of `keep`.

        `drop` picks files, staged or earlier, that are no longer wanted.
        """
        staging = self.folder / STAGING
        staging.mkdir(exist_ok=True)
        files = {name: size for name, size in self.previous.get("files", {}).items() if name.startswith(keep)}
        staged = {path.relative_to(staging).as_posix(): path for path in sorted(staging.rglob("*")) if path.is_file()}
        staged = {name: path for name, path in staged.items() if not drop(name)}
        files = {name: size for name, size in files.items() if not drop(name)}
        self._claim(list(staged))
        files |= {name: path.stat().st_size for name, path in staged.items()}
        manifest = {
            "kind": self.kind,
            "format": FORMATS.get(self.kind, 1),
            "s2bt": __version__,
            **fields,
            "files": files,
        }
        (staging / MANIFEST).write_text(json.dumps(manifest, indent=1), encoding="utf-8")
        sync(*staged.values(), staging / MANIFEST)
        staging.rename(self.folder / READY)
        _publish(self.folder, self.kind)
        self.previous = manifest

    def _claim(self, names: list[str]) -> None:
        ours = self.previous.get("files", {})
        if foreign := [name for name in names if name not in ours and os.path.lexists(self.folder / name)]:
            raise S2btError(f"{self.folder} already holds {listing(foreign)}, not written by s2bt. Use another --out.")


def sync(*paths: Path) -> None:
    for path in paths:
        with path.open("rb+") as file:
            os.fsync(file.fileno())


def _publish(folder: Path, kind: str) -> None:
    ready = folder / READY
    if (ready / MANIFEST).exists():
        new = _parse_manifest(ready, (kind,))["files"]
        old = _parse_manifest(folder, (kind,))["files"] if (folder / MANIFEST).exists() else {}
        for name in old.keys() - new.keys():
            if (folder / name).parent.resolve().is_relative_to(folder.resolve()):
                (folder / name).unlink(missing_ok=True)
        for name in [*new, MANIFEST]:
            if (ready / name).exists():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (ready / name).replace(folder / name)
    shutil.rmtree(ready, ignore_errors=True)


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Makes `folder` and keeps other runs out of it. A folder made here and left empty is removed."""
    import filelock

    if folder.exists() and not folder.is_dir():
        raise S2btError(f"{folder} is a file. Give a folder as --out.")
    made = [path for path in [folder, *folder.parents] if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / LOCK, timeout=0)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise S2btError(f"Another run is writing to {folder}. Wait for it, or use another --out.") from None
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            (folder / LOCK).unlink()
        lock.release()
        with contextlib.suppress(OSError):
            for path in made:
                path.rmdir()


@contextlib.contextmanager
def output_folder(out: PathLike, kind: str) -> Iterator[Output]:
    """Opens `out` for writing. Whatever is not committed is discarded."""
    folder = Path(out)

    def discard() -> None:
        for name in (STAGING, WORK):
            shutil.rmtree(folder / name, ignore_errors=True)

    with locked(folder):
        _publish(folder, kind)
        discard()
        try:
            yield Output(folder, kind, _parse_manifest(folder, (kind,)) if (folder / MANIFEST).exists() else {})
        finally:
            discard()


@contextlib.contextmanager
def output_file(out: PathLike, tidy: bool = True) -> Iterator[Path]:
    """A temporary path that replaces `out` once it has been written without error. `tidy` removes killed runs' own."""
    path = Path(out)
    if path.is_dir():
        raise S2btError(f"{path} is a folder. Give a file name.")
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".s2bt-{os.getpid()}-{path.name}")
    for stale in path.parent.glob(f".s2bt-[0-9]*-{glob.escape(path.name)}") if tidy else ():
        import psutil

        if (owner := stale.name.split("-")[1]).isdecimal() and not psutil.pid_exists(int(owner)):
            stale.unlink(missing_ok=True)
    try:
        yield partial
        sync(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def save_arrays(path: Path | IO[bytes], **arrays: Any) -> None:
    """An .npz file, compressed lightly: `numpy.savez_compressed` is five times slower on a tile."""
    import numpy as np

    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.lib.format.write_array(file, np.asarray(array), allow_pickle=False)


def load_arrays(path: Path) -> dict[str, Any]:
    import numpy as np

    try:
        with np.load(path) as arrays:
            return dict(arrays)
    except (ValueError, zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise S2btError(f"{path} is damaged ({error}). Restore it from a copy, or make its folder again.") from None


def cache_folder(name: str) -> Path:
    """A folder of downloads that can be deleted at any time. S2BT_CACHE moves it."""
    import platformdirs

    return Path(os.environ.get("S2BT_CACHE") or platformdirs.user_cache_dir("s2bt")) / name
