"""The parameters of lessons 10 to 16."""

from pathlib import Path
from typing import Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, model_validator

from fewscans.settings import ListOf, RunSettings

TimeAxis = Literal["auto", "rows", "columns"]


class Settings(RunSettings):
    """The defaults are the paper's; the smaller sizes cut repeats, and `smoke` also people and segment lengths."""

    SIZES = {  # noqa: RUF012
        "smoke": {"simulated_people": 16, "repeats": 1, "draws": 1, "segment_step_s": 450},
        "laptop": {"repeats": 1, "draws": 3},
    }

    # Data
    data: Literal["simulated", "hcp", "lemon"] = "simulated"
    runs: Path | None = None  # a manifest, in place of `data`
    folder: Path | None = None  # where the Leipzig files are, or where the HCP download goes
    accept_terms: bool = False  # the HCP's
    regions: ListOf[NonNegativeInt] | None = None  # columns to keep, counted from 0
    atlas: str = "msdl"  # or the path of a probabilistic or label atlas; used for 4-D images only
    time_axis: TimeAxis = "auto"  # in ready-made series
    band_hz: ListOf[PositiveFloat] = (0.01, 0.1)
    simulated_people: int = Field(138, ge=6, le=5000)

    # Experiments
    folds: int = Field(6, ge=2)  # leave-subject-out
    repeats: int = Field(10, ge=1, le=1000)  # of each cross-validation
    draws: int = Field(10, ge=1, le=1000)  # random splits for each ratio and cohort size
    lro_segment_s: float = Field(90, ge=10)
    lso_segment_s: float = Field(270, ge=10)
    segment_step_s: float = Field(90, ge=10)
    probes_s: ListOf[PositiveFloat] = (30, 60, 90, 270)
    permutations: int = Field(100_000, ge=100, le=10_000_000)

    # New people
    saved_gallery: Path | None = None  # to identify `new_runs` in
    new_runs: Path | None = None  # a manifest, or one run
    false_accept_rate: float = Field(0.05, gt=0, lt=1)

    # Training. None leaves each method its own value, from recipes.py.
    epochs: int | None = Field(None, ge=1, le=10_000)
    learning_rate: PositiveFloat | None = None
    margin: PositiveFloat | None = None
    mining: Literal["semihard", "all"] | None = None

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.runs and self.data != "simulated":
            raise ValueError(f"Give either `runs` or `data` = {self.data}, not both.")
        if self.data == "lemon" and not self.folder:
            raise ValueError("`data` = lemon needs `folder`: the folder that holds the sub-* folders.")
        if self.folder and self.data == "simulated":
            raise ValueError("`folder` is only used with `data` = lemon or hcp. Set `data` too.")
        if bool(self.saved_gallery) != bool(self.new_runs):
            raise ValueError("`saved_gallery` and `new_runs` go together. Give both.")
        if len(self.band_hz) != 2 or self.band_hz[0] >= self.band_hz[1]:
            raise ValueError("`band_hz` is a lower and a higher frequency, such as [0.01, 0.1].")
        if self.regions and not 3 <= len(set(self.regions)) == len(self.regions):
            raise ValueError("`regions` lists three or more column numbers, each once.")
        return self
