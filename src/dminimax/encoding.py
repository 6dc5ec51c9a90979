"""What a model's weights mean: how inputs become its tensors, and its outputs become answers."""

from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError
from typing_extensions import NotRequired, Self, TypedDict

from dminimax.errors import DminimaxError

Kinds = dict[str, list[str] | None]
"""Each column's categories, or None for numbers. One with no value at all has an empty list."""


class Standardisation(TypedDict):
    """A table's inputs are (value − `mean`) / `scale`, for each of its `features`."""

    mean: list[float]
    scale: list[float]
    features: list[str]
    columns: Kinds
    units: NotRequired[dict[str, str]]
    missing: NotRequired[list[str]]
    has_decimal_commas: NotRequired[bool]


class Text(TypedDict):
    """`vocabulary` is a checksum of the tokenizer's. Release 1.0.0 recorded the column alone."""

    column: str
    vocabulary: NotRequired[int]
    pad_token_id: NotRequired[int]


class Encoding(BaseModel):
    """It is worked out once, from the first run's data, and then saved with the weights.

    Attributes:
        shape: of one input. The earliest runs did not record it.
        bounded: whether the inputs are images in [0, 1].
        span: the range of feature indices that sparse data uses.
        label: a table's column of labels.
        target: in regression, the `mean` and the `scale` of the training targets.
        positive: the classes that `auc` or `fair` takes for positive.
        output: (factor, offset), which take a single output to the target's units, or to the
            log-odds of a positive class.
        rows: the first run's training samples, by which a table's default model is sized.
        has_first_split: rows are skipped and held out as release 1.0.0 did, so that a run of
            that release never trains on its test rows.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    shape: tuple[int, ...] | None
    class_names: list[str]
    bounded: bool = False
    group_names: list[str] | None = None
    span: tuple[int, int] | None = None
    standardisation: Standardisation | None = None
    text: Text | None = None
    label: str | None = None
    target: dict[str, float] | None = None
    positive: list[str] | None = None
    output: tuple[float, float] | None = None
    rows: int | None = None
    has_first_split: bool = False

    @classmethod
    def read(cls, saved: Any, origin: object) -> Self:
        try:
            return cls.model_validate(saved)
        except ValidationError as error:
            fault = error.errors()[0]
            place = ".".join(map(str, ("encoding", *fault["loc"])))
            raise DminimaxError(f"{origin} is damaged at {place}: {fault['msg']}") from None

    def plain(self) -> dict[str, Any]:
        return self.model_dump(mode="json")

    def updated(self, **fields: Any) -> Self:
        return self.model_copy(update=fields)

    @property
    def reads_images(self) -> bool:
        return self.bounded and len(self.shape or ()) == 3

    def sides(self) -> list[str]:
        """What a single score tells apart: the negative side's name, and the positive's."""
        positive = self.positive or []
        sides = {"negative": [n for n in self.class_names if n not in positive]}
        return [n[0] if len(n) == 1 else s for s, n in (sides | {"positive": positive}).items()]
