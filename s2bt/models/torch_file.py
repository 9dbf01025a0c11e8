"""Reads the tensors of a `torch.save` archive without PyTorch and without running anything that it names."""

import collections
import pickle
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from s2bt.errors import S2btError

MAX_BYTES = 4 << 30
_STORAGES = {"FloatStorage": "<f4", "HalfStorage": "<f2", "DoubleStorage": "<f8", "LongStorage": "<i8"}


class _Ignored:
    """Stands in for every object that is not a tensor, such as a checkpoint's arguments."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def __call__(self, *args: Any) -> "_Ignored":
        return self

    def __setstate__(self, state: Any) -> None:
        pass


def _tensor(data: np.ndarray, offset: int, shape: tuple[int, ...], strides: tuple[int, ...], *_: Any) -> np.ndarray:
    if np.prod(shape, dtype=float) > data.size:
        raise ValueError("a tensor is larger than its storage")
    # The constructor checks that the view stays inside the buffer.
    return np.ndarray(shape, data.dtype, data, offset * data.itemsize, [step * data.itemsize for step in strides])


class _TensorUnpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], archive: zipfile.ZipFile, root: str) -> None:
        super().__init__(file)
        self.archive, self.root = archive, root
        self.storages: dict[str, bytes] = {}

    def find_class(self, module: str, name: str) -> Any:
        if module == "torch" and name in _STORAGES:
            return _STORAGES[name]
        known = {"torch._utils._rebuild_tensor_v2": _tensor, "collections.OrderedDict": collections.OrderedDict}
        return known.get(f"{module}.{name}", _Ignored)

    def persistent_load(self, reference: Any) -> np.ndarray:
        _, dtype, key, *_ = reference
        if key not in self.storages:
            self.storages[key] = self.archive.read(f"{self.root}data/{key}")
        return np.frombuffer(self.storages[key], dtype if dtype in _STORAGES.values() else "u1")


def _flatten(tree: Any, prefix: str = "") -> Iterator[tuple[str, np.ndarray]]:
    for key, value in tree.items():
        if isinstance(value, np.ndarray):
            yield f"{prefix}{key}", value
        elif isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")


def read_state_dict(path: Path) -> dict[str, np.ndarray]:
    """Every tensor in the file's nested dictionaries, under its dotted key."""
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise ValueError(f"it expands past {MAX_BYTES >> 30} GB")
            root = archive.namelist()[0].split("/")[0] + "/"
            with archive.open(f"{root}data.pkl") as file:
                return dict(_flatten(_TensorUnpickler(file, archive, root).load()))
    except Exception as error:  # A malformed pickle can raise anything.
        raise S2btError(
            f"{path} is not a model folder or readable PyTorch weights ({error}). "
            "Give a folder, a .safetensors file, or a .pth file from PyTorch 1.6 or later."
        ) from None
