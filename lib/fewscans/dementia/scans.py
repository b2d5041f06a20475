"""A set of scans: a manifest's rows, and their cubes in a half-precision memory map."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import torch
from pydantic import BeforeValidator, Field
from threadpoolctl import threadpool_limits

from fewscans.dementia.cubes import read_cube
from fewscans.dementia.quality import quality_mark
from fewscans.errors import InputError, raise_problems
from fewscans.manifest import ManifestRow, Number, file_stamps, read_manifest
from fewscans.progress import progress
from fewscans.store import FORMAT_VERSION, Store, atomic, digest

SEXES = {"f": "F", "female": "F", "w": "F", "woman": "F", "m": "M", "male": "M", "man": "M", "o": "O", "other": "O"}


def _sex(cell: str) -> str:
    if cell.lower() not in SEXES:
        raise ValueError("write F, M or O; numeric codes mean different things in different cohorts")
    return SEXES[cell.lower()]


class ScanRow(ManifestRow):
    label: str | None = None
    age: Annotated[Number, Field(ge=0, le=125)] | None = None
    sex: Annotated[str, BeforeValidator(_sex)] | None = None
    site: str | None = None
    session: str | None = None
    quality: Annotated[float, BeforeValidator(quality_mark)] | None = None


class LabelledScanRow(ScanRow):
    label: str


def person_key(ids: pd.Series) -> pd.Series:
    """One spelling per person, so that `sub-A1` and `a1` cannot end up on two sides of a split."""
    return ids.str.lower().str.removeprefix("sub-")


def read_scan_table(manifest: Path | str, labelled: bool) -> pd.DataFrame:
    """A scan manifest as a table, with `quality` as a CAT12 mark and a `person` key."""
    table = read_manifest(manifest, LabelledScanRow if labelled else ScanRow).astype({"age": float, "quality": float})
    return table.assign(person=person_key(table["participant_id"]))


@dataclass(frozen=True, eq=False)
class Scans:
    """`table` has one row per scan; its `cube` column indexes `cubes`, which subsets share."""

    table: pd.DataFrame
    cubes: np.ndarray

    @classmethod
    def in_memory(cls, table: pd.DataFrame, cubes: np.ndarray) -> "Scans":
        """One (grid, grid, grid) cube for each row of the table."""
        cubes = cubes.astype(np.float16)
        checksums = [_checksum(cube.tobytes()) for cube in cubes]
        return cls(table.reset_index(drop=True).assign(cube=np.arange(len(table)), checksum=checksums), cubes)

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, rows: Any) -> "Scans":
        """A subset, by a boolean mask, positions or a slice."""
        rows = rows if isinstance(rows, slice) else np.asarray(rows)
        return Scans(self.table.iloc[rows].reset_index(drop=True), self.cubes)

    @property
    def labels(self) -> np.ndarray:
        return self.table["label"].to_numpy(dtype=str)

    @property
    def classes(self) -> list[str]:
        return sorted(self.table["label"].dropna().unique())

    @property
    def people(self) -> frozenset[str]:
        return frozenset(self.table["person"])

    @property
    def key(self) -> str:
        """Changes with the images, their order, or their labels."""
        return digest([self.table["checksum"], self.table["label"].fillna("")])

    def class_indices(self, classes: list[str]) -> torch.Tensor:
        """Each label's position among the sorted `classes`."""
        return torch.from_numpy(np.searchsorted(classes, self.labels))

    def volumes(self, rows: Any = slice(None)) -> torch.Tensor:
        """Cubes as a float32 (scans, 1, grid, grid, grid) tensor."""
        return self.half_volumes(rows).float()

    def half_volumes(self, rows: Any = slice(None)) -> torch.Tensor:
        return torch.from_numpy(self.cubes[self.table["cube"].to_numpy()[rows]])[:, None]


def join(*parts: Scans) -> Scans:
    """Several sets as one, each image once. The cubes are copied into memory."""
    table = pd.concat([part.table for part in parts], ignore_index=True)
    cubes = np.concatenate([part.cubes[part.table["cube"].to_numpy()] for part in parts])
    return Scans(table.assign(cube=np.arange(len(table))), cubes)[~table.duplicated("checksum")]


def _checksum(cube: bytes) -> int:
    return int.from_bytes(hashlib.sha256(cube).digest()[:7])


def _write_cubes(table: pd.DataFrame, grid: int, path: Path) -> torch.Tensor:
    """Stream the cubes into a .npy file, one reader thread per core, and return a checksum of each."""
    problems: dict[int, str] = {}
    header = {"descr": "<f2", "fortran_order": False, "shape": (len(table), grid, grid, grid)}

    def read(row: Any) -> bytes:
        try:
            return torch.from_numpy(read_cube(row.path, grid)).half().numpy().tobytes()
        except InputError as problem:
            problems[row.Index] = f"{row.where}: '{Path(row.path).name}' {problem}, or delete the row."
            return b""

    rows, checksums, workers = list(table.itertuples()), [], torch.get_num_threads()
    with atomic(path) as partial, partial.open("wb") as file, ThreadPoolExecutor(workers) as pool, threadpool_limits(1):
        np.lib.format.write_array_header_1_0(file, header)
        cubes = (cube for start in range(0, len(rows), 256) for cube in pool.map(read, rows[start : start + 256]))
        for cube in progress(cubes, "Preparing scans", len(rows)):
            file.write(cube)
            checksums.append(_checksum(cube))
        raise_problems([problems[index] for index in sorted(problems)])
    return torch.tensor(checksums)


def prepare_scans(table: pd.DataFrame, grid: int, store: Store) -> Scans:
    """The table's scans as cubes, read from the store unless a file has changed."""
    key = [FORMAT_VERSION, grid, file_stamps(table)]
    path = store.path("scans", key, ".npy")
    stored = None
    with suppress(OSError, ValueError, EOFError):  # a missing or cut-off file is rebuilt
        np.load(path, mmap_mode="r")
        stored = store.load("scans", key)
    stored = stored or store.save("scans", key, {"checksum": _write_cubes(table, grid, path)})
    table = table.reset_index(drop=True).assign(cube=np.arange(len(table)), checksum=stored["checksum"].numpy())
    return Scans(table, np.load(path, mmap_mode="r"))
