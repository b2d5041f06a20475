"""The dementia track's parameters. The defaults are the paper's (its Table 4); smaller sizes override them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from fewscans.settings import ListOf, RunSettings

ObjectiveName = Literal["barlow_twins", "simclr", "vicreg", "dira"]  # each is a module in `objectives`
Fraction = Annotated[float, Field(ge=0, le=1)]
Batch = Annotated[int, Field(ge=2)]


class Settings(RunSettings):
    SIZES: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "laptop": {
            **{"n_unlabeled": 400, "n_related": 435, "grid": 24, "channels": (8, 16, 32, 64, 128)},
            **{"pretrain_steps": 300, "pretrain_batch": 32, "distil_steps": 300, "distil_batch": 32},
            **{"finetune_batch": 32, "finetune_lr": 0.0015, "validate_every": 25},
            **{"block_dropout": 0.0, "bias_lr_share": 0.005},
            **{"batch_sizes": (16, 32, 64, 128), "kl_weights": (0, 0.001, 0.1, 0.9)},
        },
        "smoke": {
            **{"n_unlabeled": 16, "n_related": 40, "n_target": 48, "grid": 16, "channels": (4, 8, 16)},
            **{"pretrain_steps": 4, "pretrain_batch": 8, "distil_steps": 4, "distil_batch": 8},
            **{"finetune_steps": 4, "finetune_batch": 8, "validate_every": 2},
            **{"batch_sizes": (4, 8), "kl_weights": (0, 0.001), "label_shares": (0.5, 1)},
        },
    }

    # Cohorts: manifests, or else the built-in `data`.
    unlabeled: Path | None = None
    related: Path | None = None
    target: Path | None = None
    freesurfer: Path | None = None
    data: Literal["simulated", "oasis"] = "simulated"
    folds: int = Field(5, ge=2, le=50)

    # The simulated cohorts.
    n_unlabeled: int = Field(39_560, ge=2, le=200_000)
    n_related: int = Field(1305, ge=20, le=200_000)
    n_target: int = Field(329, ge=20, le=200_000)
    confound: Fraction = 0.0

    # The network.
    grid: int = Field(55, ge=12, le=160)
    channels: ListOf[PositiveInt] = (16, 32, 64, 128, 256, 512)
    block_dropout: float = Field(0.2, ge=0, lt=1)

    # Stage 1: self-supervision.
    objective: ObjectiveName = "barlow_twins"
    pretrain_steps: PositiveInt = 29_300
    pretrain_batch: Batch = 128
    pretrain_lr: PositiveFloat | None = None  # None is the objective's own rate
    bias_lr_share: Fraction = 1.0  # of that rate, for the biases and norm scales that LARS does not scale
    redundancy_weight: NonNegativeFloat = 0.005  # λ₁

    # Stage 2: self-distillation.
    distil_steps: PositiveInt = 600
    distil_batch: Batch = 128
    distil_lr: PositiveFloat = 0.01
    kl_weight: Fraction = 0.001  # λ₂
    temperature: PositiveFloat = 8.0

    # Stage 3: fine-tuning, and training from scratch.
    finetune_steps: PositiveInt = 150
    finetune_batch: Batch = 64
    finetune_lr: PositiveFloat = 0.0005
    scratch_lr: PositiveFloat = 0.01
    validate_every: PositiveInt = 5

    # New scans.
    model: Path | None = None  # a saved model; None trains one
    new: Path | None = None  # a manifest or one map; None holds out some of the target

    # The ablations.
    batch_sizes: ListOf[Batch] = (16, 32, 64, 128, 256)
    kl_weights: ListOf[Fraction] = (0, 1e-4, 1e-3, 1e-2, 0.1, 0.5, 0.9)
    label_shares: ListOf[Annotated[float, Field(gt=0, le=1)]] = (0.125, 0.25, 0.5, 1)

    @model_validator(mode="after")
    def _one_source_of_data(self) -> Self:
        if self.target is None and (self.unlabeled or self.related or self.freesurfer):
            raise ValueError("`unlabeled`, `related` and `freesurfer` need a `target` manifest as well.")
        if self.target and self.data != "simulated":
            raise ValueError(f"Give either manifests or `data` {self.data}, not both.")
        return self
