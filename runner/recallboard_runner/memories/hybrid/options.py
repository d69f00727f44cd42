"""The hybrid memory's settings: one table for each stage."""

from typing import Annotated, Any, ClassVar, Final, Literal, Self

from pydantic import Field, model_validator

from recallboard_runner.embeddings.embedder import MINILM
from recallboard_runner.llm import EndpointOptions
from recallboard_runner.options import Options

FIRST_WEIGHTS: Final = "best-1"

Share = Annotated[float, Field(ge=0, le=1)]
Days = Annotated[float, Field(gt=0)]


class Stage(Options):
    """`stage = value` is short for `stage.<main field> = value`."""

    main: ClassVar[str] = "model"

    @model_validator(mode="before")
    @classmethod
    def _from_main_field(cls, value: Any) -> Any:
        return value if isinstance(value, dict | cls) else {cls.main: value}


class Embedder(Stage, EndpointOptions):
    model: str = Field(
        MINILM,
        min_length=1,
        description="minilm, static, multilingual, hash or an endpoint's model",
    )
    replies: bool = Field(True, description="Embed an assistant's turns too")
    batch: int = Field(100, ge=1, le=2048, description="Most texts in one request")

    @model_validator(mode="after")
    def _endpoint_has_a_model(self) -> Self:
        if (self.base_url or self.api_key_env) and "model" not in self.model_fields_set:
            raise ValueError("name the endpoint's model with embedder.model")
        return self


class ModelStage(Stage, EndpointOptions):
    model: str | None = Field(None, min_length=1, description="Without one, the stage is off")

    @model_validator(mode="before")
    @classmethod
    def _off(cls, value: Any) -> Any:
        if isinstance(value, cls):
            return value
        fields = value if isinstance(value, dict) else {"model": value}
        if fields and fields.get("model", True) is True:
            raise ValueError("name the model that does the work")
        return {**fields, "model": None} if fields.get("model") in (False, "none") else value


class Rerank(ModelStage):
    pool: int = Field(30, ge=1, le=1000, description="Candidates sent; never fewer than top-k")
    weight: Share = Field(0.7, description="The reranker's share of the final score")


class Fusion(Stage):
    main = "method"

    method: Literal["zscore", "rrf", "fitted"] = "zscore"
    weights: Literal["best-1", "best-2", "fast-1"] = Field(
        FIRST_WEIGHTS, description="Of the fitted ranker"
    )
    keyword: float = Field(0.5, ge=0, description="Weight of keyword search; 0 switches it off")
    dense: float = Field(0.5, ge=0, description="Weight of dense search; 0 switches it off")
    rrf_k: int = Field(60, ge=0)
    k1: float = Field(1.2, ge=0, description="How much a repeated word keeps counting")
    b: Share = Field(0.75, description="How much long chunks are marked down")

    @model_validator(mode="after")
    def _searches_something(self) -> Self:
        if not (self.keyword or self.dense):
            raise ValueError("keyword and dense cannot both be 0")
        if self.method == "fitted" and self.keyword != self.dense:
            raise ValueError("the fitted ranker has its own weights: scale them with ranker.*")
        return self


class Ranker(Options):
    """Scales each group of the fitted ranker's weights. 0 leaves the group out."""

    similar_words: float = Field(1, ge=0)
    neighbours: float = Field(1, ge=0)
    session: float = Field(1, ge=0)
    speaker: float = Field(1, ge=0)
    dates: float = Field(1, ge=0)
    priors: float = Field(1, ge=0)


class SessionsFirst(Stage):
    main = "sessions"

    sessions: int = Field(0, ge=0, description="Sessions kept; 0 switches the stage off")
    chunks: int = Field(3, ge=1, description="Chunks kept of each")


class Signals(Options):
    recency: Share = 0.05
    salience: Share = 0.02
    importance: Share = 0.5
    association: Share = 0.9
    supersession: Share = 0.1
    validity: Share = 1.0

    @model_validator(mode="before")
    @classmethod
    def _all_or_none(cls, value: Any) -> Any:
        if isinstance(value, bool):
            return {} if value else dict.fromkeys(cls.model_fields, 0)
        return value


class HalfLives(Options):
    volatile: Days = 1
    medium: Days = 30
    stable: Days = 365


class HybridOptions(Options):
    chunk: Literal["turn", "round", "session"] = "turn"
    max_chars: int = Field(6000, ge=100, description="Longer chunks are split")
    dates: bool = Field(True, description="Index each chunk's date with its text")
    embedder: Embedder = Embedder()
    fusion: Fusion = Fusion()
    ranker: Ranker = Ranker()
    summaries: ModelStage = ModelStage()
    hyde: ModelStage = ModelStage()
    sessions_first: SessionsFirst = SessionsFirst()
    entities: Share = Field(0, description="Share of the score given to entity overlap")
    rerank: Rerank = Rerank()
    signals: Signals = Signals()
    half_life_days: HalfLives = HalfLives()
