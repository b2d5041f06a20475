"""Validated lesson parameters. Imports stay light here, so that the command can check them at once."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from fewscans.errors import InputError, nearest_hint, raise_problems

Item = TypeVar("Item")


def _as_list(value: Any) -> Any:
    """Read `[1, 2]`, `1,2` or a lone `1` as a list: papermill hands lists over as text."""
    if isinstance(value, str):
        try:
            return yaml.load(f"[{value.strip().strip('[]()')}]", Loader=yaml.BaseLoader)  # items stay text
        except yaml.YAMLError as error:
            raise ValueError("expected a list such as [1, 2]") from error
    return [value] if isinstance(value, int | float) else value


ListOf = Annotated[tuple[Item, ...], BeforeValidator(_as_list), Field(min_length=1)]


class RunSettings(BaseModel):
    """What every lesson takes. Each track adds its own fields and says what each size changes."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
    SIZES: ClassVar[Mapping[str, Mapping[str, Any]]] = {}

    size: Literal["smoke", "laptop", "paper"] = "laptop"
    out: Path = Path("output")
    shared: Path | None = None  # a folder for the cache and downloads that several runs share; None is `out`
    seed: int = Field(0, ge=0, lt=2**31)
    device: str = Field("auto", pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")

    @model_validator(mode="before")
    @classmethod
    def _fill_from_size(cls, given: dict[str, Any]) -> dict[str, Any]:
        """None means "not given": the environment then names the size and folder, and the size the rest."""
        ambient = {"size": os.environ.get("FEWSCANS_SIZE"), "out": os.environ.get("FEWSCANS_OUT")}
        chosen = {name: value for source in (ambient, given) for name, value in source.items() if value is not None}
        return {**cls.SIZES.get(str(chosen.get("size", "laptop")), {}), **chosen}

    @classmethod
    def from_parameters(cls, parameters: Mapping[str, Any]) -> Self:
        """Validate what a user typed, and explain every mistake."""
        known = cls.model_fields
        raise_problems([f"Unknown parameter '{n}'. {nearest_hint(n, known)}" for n in parameters if n not in known])
        try:
            return cls.model_validate(dict(parameters))
        except ValidationError as error:
            lines = [
                f"Parameter '{e['loc'][0]}' cannot be {e['input']!r}: {e['msg']}." if e["loc"] else e["msg"]
                for e in error.errors()
                if e["type"] != "too_short" or not e["input"]  # a list with one bad item is reported once
            ]
            raise InputError("\n".join(lines).replace("Value error, ", "")) from None

    def but(self, **changes: Any) -> Self:
        """A validated copy with some fields changed."""
        return self.from_parameters({**self.model_dump(), **changes})

    @property
    def cache(self) -> Path:
        """Where prepared data and trained networks are kept."""
        return (self.shared or self.out) / "cache"

    @property
    def tensorboard(self) -> Path:
        return self.cache.with_name("tensorboard")
