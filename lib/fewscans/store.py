"""A cache of tensors, keyed by everything that went into them."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any
from uuid import uuid4

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from fewscans.errors import InputError

FORMAT_VERSION = 1
Tensors = dict[str, torch.Tensor]


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):  # arrays, tensors, series
        return value.tolist()
    return str(value) if isinstance(value, Path) else vars(value)  # dataclasses, pydantic models


def digest(key: Any) -> str:
    """A short name that changes whenever any part of the key does."""
    return hashlib.sha256(json.dumps(key, sort_keys=True, default=_plain).encode()).hexdigest()[:20]


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid4().hex[:8]}-{path.name}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


class Store:
    """Safetensors files in one folder. A missing or damaged file is computed again."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._announced: set[str] = set()

    def path(self, name: str, key: Any, suffix: str = ".safetensors") -> Path:
        return self.folder / f"{name}-{digest(key)}{suffix}"

    def load(self, name: str, key: Any) -> Tensors | None:
        """What was saved under this name and key, if anything. The first reuse of each name is announced."""
        path = self.path(name, key)
        with suppress(FileNotFoundError, SafetensorError), safe_open(path, framework="pt") as file:
            if int(file.metadata()["format_version"]) > FORMAT_VERSION:
                raise InputError(f"{path} was written by a newer fewscans. Upgrade, or choose another `out`.")
            if name not in self._announced:
                print(f"Reusing stored {name} results where settings, data and split match.")
            self._announced.add(name)
            return {part: file.get_tensor(part) for part in file.keys()}  # noqa: SIM118
        return None

    def save(self, name: str, key: Any, tensors: Mapping[str, torch.Tensor]) -> Tensors:
        """Write the tensors, and return them as `load` would."""
        plain = {part: tensor.detach().cpu().contiguous().clone() for part, tensor in tensors.items()}
        with atomic(self.path(name, key)) as partial:
            save_file(plain, partial, metadata={"format_version": str(FORMAT_VERSION)})
        self._announced.add(name)
        return plain

    def fetch(self, name: str, key: Any, compute: Callable[[], Mapping[str, torch.Tensor]]) -> Tensors:
        """Load, or else compute and save."""
        return self.load(name, key) or self.save(name, key, compute())


@cache
def open_store(folder: Path) -> Store:
    """The folder's one store in this process, so that each reuse is announced once."""
    return Store(folder)
