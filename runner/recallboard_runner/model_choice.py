"""An option that names the model for one stage."""

from typing import Any

from pydantic import model_validator

from recallboard_runner.models.requests import Model
from recallboard_runner.options import EndpointOptions

DEFAULT_MODEL = "gpt-5-mini"


class ModelChoice(EndpointOptions):
    """A model's name alone, or a table with its endpoint too."""

    model: str = DEFAULT_MODEL

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return {"model": value} if isinstance(value, str) else value

    @property
    def served(self) -> Model:
        return self.at_endpoint(self.model)
