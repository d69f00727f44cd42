"""One published figure, and the ways in which it differs from a run measured here."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

Rate = Annotated[float, Field(ge=0, le=1)]

Dimension = Literal[
    "dataset", "reader", "judge", "metric", "pipeline", "provenance", "tuning", "cost", "latency"
]
DIMENSIONS: dict[Dimension, str] = {
    "dataset": "another release, subset or set of categories, or one that is not stated",
    "reader": "another answering model or prompt, or one that is not stated",
    "judge": "another judge model, rubric or harness, or one that is not stated",
    "metric": "the figure is not the benchmark's own metric, or is not plain accuracy",
    "pipeline": "a managed or closed system, or models and settings that are not stated",
    "provenance": "reported by the system's makers or by a rival, and not rerun",
    "tuning": "settings were chosen on the questions that were scored",
    "cost": "the cost covers other stages than ours does",
    "latency": "the time covers other stages than ours does",
}


class ReportedRow(BaseModel):
    """Null means that the source does not say."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    name: str
    benchmark: str
    accuracy: Rate
    ci: tuple[Rate, Rate] | None = None
    n: Annotated[int, Field(gt=0)] | None = None
    usd_per_correct: Annotated[float, Field(ge=0)] | None = None
    mean_ms: Annotated[float, Field(ge=0)] | None = None
    by_category: dict[str, Rate] = Field(default_factory=dict)
    reader: str | None = None
    judge: str | None = None
    source: str
    url: str | None = None
    # Where the figure was read, when that is not the source itself.
    quoted_from: str | None = None
    not_comparable: tuple[Dimension, ...] = ("dataset", "reader", "judge", "provenance")
    note: str | None = None
    added_by_user: bool = False
