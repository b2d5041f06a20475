"""Find scans and runs in the folders that preprocessing tools write."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from fewscans.errors import InputError

NIFTI = r"\.nii(?:\.gz)?"


@dataclass(frozen=True)
class Layout:
    """`pattern` matches a file name. Its `source` names the acquisition, and `variant` one of several outputs."""

    name: str
    kind: Literal["scans", "runs"]
    pattern: str
    preferred_variant: str | None = None
    tr_s: float | None = None


LAYOUTS = [  # the first that matches any file is the folder's
    Layout("CAT12", "scans", rf"mwp1(?P<source>.+?){NIFTI}"),
    Layout(
        "Clinica CAPS",
        "scans",
        rf"(?P<source>.+)_segm-graymatter_space-Ixi549Space_(?P<variant>modulated-.+)_probability{NIFTI}",
        preferred_variant="modulated-on",
    ),
    Layout("SPM", "scans", rf"(?P<variant>mwr?c1)(?P<source>.+?){NIFTI}", preferred_variant="mwrc1"),
    Layout(
        "XCP-D",
        "runs",
        r"(?P<source>sub-.+?)_(?P<variant>space-.+_(?:atlas|seg)-.+?)(?:_stat-mean)?_timeseries\.(?:tsv|ptseries\.nii)",
    ),
    Layout("fMRIPrep", "runs", rf"(?P<source>sub-.+?)_(?P<variant>space-MNI.+)_desc-preproc_bold{NIFTI}"),
    Layout("Leipzig", "runs", rf"(?P<source>sub-.+_task-rest_.+)_MNI2mm{NIFTI}", tr_s=1.4),  # its headers say 1.0
    Layout("HDF5", "scans", r"(?P<source>.+)\.(?:h5|hdf5)"),
    Layout("plain maps", "scans", rf"(?P<source>.+?){NIFTI}"),
]

# What a path says about its scan. For each field, the first pattern that is found counts.
PATH_FIELDS = {
    "participant_id": [
        r"(sub-[A-Za-z0-9]+)",
        r"(?<!\d)((?:\d{3}|\d)_S_\d{4,5})",  # ADNI, NIFD
        r"(OAS1_\d{4}|OAS3\d{4})",
        r"(\d+)_20252_[23]_",  # UK Biobank
    ],
    "session": [r"ses-([A-Za-z0-9]+)", r"OAS1_\d{4}_(MR\d)", r"_MR_(d\d+)", r"_20252_([23])_"],
    "image": [r"_S\d+_I(\d+)"],
    "date": [r"_((?:19|20)\d{6})\d{4,}(?:_\d+)?_S\d+_I\d+"],
}


def path_fields(path: Path) -> dict[str, str]:
    """Ids and dates in a path, the file's own name first."""
    text = "/".join(reversed(path.parts))
    found = {name: [m[1] for p in patterns if (m := re.search(p, text))] for name, patterns in PATH_FIELDS.items()}
    return {name: values[0] for name, values in found.items() if values}


def list_files(folder: Path) -> list[Path]:
    """Every file below the folder, or the one file that was given. Hidden ones, such as macOS's `._x`, are skipped."""
    if not folder.exists():
        raise InputError(f"There is no folder {folder}. Check the path.")
    files = []
    for parent, subfolders, names in os.walk(folder):
        subfolders[:] = [name for name in subfolders if not name.startswith(".")]
        files += [Path(parent, name) for name in names if not name.startswith(".")]
    return [folder] if folder.is_file() else sorted(files)


def match_layout(files: list[Path], folder: Path) -> tuple[Layout, dict[Path, re.Match[str]]]:
    for layout in LAYOUTS:
        if matches := {file: m for file in files if (m := re.fullmatch(layout.pattern, file.name, re.IGNORECASE))}:
            return layout, matches
    raise InputError(f"{folder} holds no files in a known layout: {', '.join(layout.name for layout in LAYOUTS)}.")


def choose_variant(layout: Layout, variants: set[str], wanted: str | None) -> str:
    """The one kind of output to list: mixing atlases or smoothing would be learned as a difference between people."""
    choices = sorted(variant for variant in variants if (wanted or "").lower() in variant.lower())
    if (exact := wanted or layout.preferred_variant) in choices:
        return str(exact)
    if len(choices) != 1:
        raise InputError(f"Choose one with --variant and a part of its name: {', '.join(sorted(variants))}.")
    return choices[0]
