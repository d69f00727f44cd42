"""The one client that all model calls pass through."""

import ipaddress
import os
import re
from dataclasses import dataclass, field
from datetime import date
from typing import Any
from urllib.parse import parse_qs, urlsplit

from pydantic import Field, TypeAdapter, ValidationError, model_validator

from recallboard_runner.contracts.requests import RERANK, Model
from recallboard_runner.options import Options, Url, VariableName
from recallboard_runner.secrets import read_key
from recallboard_store.errors import InputError, Remedy, Setting

# The living models that defaults, forms and advice name: a cheap one, and a strong one.
DEFAULT_MODEL = "gpt-6-luna"
STRONG_MODEL = "gpt-6-sol"

# Only its maker serves such a model, so an unknown address that offers it is a gateway to them.
CLOSED_MODELS = {
    "openai": re.compile(r"gpt-(?!oss)|o\d|chatgpt-|text-embedding-(3|ada)"),
    "anthropic": re.compile("claude-"),
    "google": re.compile("gemini-"),
}

# Of the models in shipped recipes, by OpenAI's deprecations page. The trial call finds others.
_SHUT_DOWN = dict.fromkeys(("gpt-5-mini", "gpt-5"), date(2026, 12, 11))

# prefix → (address, key variable, the provider's name in the price table)
_PROVIDERS = {
    "openai": ("https://api.openai.com/v1", "OPENAI_API_KEY", "openai"),
    "anthropic": ("https://api.anthropic.com/v1", "ANTHROPIC_API_KEY", "anthropic"),
    "gemini": (
        "https://generativelanguage.googleapis.com/v1beta/openai",
        "GEMINI_API_KEY",
        "google",
    ),
    "groq": ("https://api.groq.com/openai/v1", "GROQ_API_KEY", "groq"),
    "cohere": ("https://api.cohere.com/v2", "COHERE_API_KEY", "cohere"),
    "ollama": ("http://127.0.0.1:11434/v1", "OLLAMA_API_KEY", "ollama"),
    "openrouter": ("https://openrouter.ai/api/v1", "OPENROUTER_API_KEY", "openrouter"),
    "azure": ("", "AZURE_OPENAI_API_KEY", "azure"),
}
# Gateways such as LiteLLM use these prefixes too, and users may hold their key as OpenAI's.
_RESELLERS = ("openrouter", "azure")
_AZURE_HOST = re.compile(r"\.(openai|cognitiveservices|services\.ai)\.azure\.(com|us|cn)$")
_KEYLESS = Setting("reader", "extractive"), Setting("judge", "match")
_FAMILIES = {"claude-": "anthropic", "gemini-": "gemini"}


@dataclass(frozen=True)
class Endpoint:
    model: str
    base_url: str
    key_variable: str
    provider: str | None
    key: str | None = field(repr=False)
    api_version: str | None = None

    @property
    def has_batch_api(self) -> bool:
        """OpenAI's, that is. An unknown address is taken to be a gateway to it."""
        return self.provider in (None, "openai")

    def require_key(self) -> None:
        if self.key is None and self.provider not in (None, "ollama"):
            raise InputError(
                f"The model '{self.model}' needs a key, and {self.key_variable} is not set.",
                remedy=[
                    Remedy("Set it in the environment or in .env."),
                    Remedy("Or point {} at a local server.", Setting("base-url")),
                    Remedy("Or run without a key: {} {}.", *_KEYLESS),
                ],
            )
        if self.key and not (self.key.isascii() and self.key.isprintable()):
            raise InputError(f"{self.key_variable} holds characters that no key has. Set it again.")


def _from_environment(provider: str) -> str | None:
    variable = "AZURE_OPENAI_ENDPOINT" if provider == "azure" else f"{provider.upper()}_BASE_URL"
    try:
        url = os.environ.get(variable)
        return TypeAdapter(Url).validate_python(url) if url else None
    except ValidationError as error:
        cause = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise InputError(f"Bad {variable}: {cause}.") from None


def _provider_of(model: Model) -> tuple[str, str]:
    """The provider that a name points to, and the name without its prefix."""
    prefix, _, rest = model.name.partition("/")
    if prefix in _RESELLERS and _from_environment("openai") and not _from_environment(prefix):
        return "openai", model.name
    if rest and prefix in _PROVIDERS and prefix != "openai":
        # OpenRouter's own models, such as openrouter/auto, have the prefix in their name.
        return prefix, model.name if prefix == "openrouter" and "/" not in rest else rest
    if model.path == RERANK and model.name.startswith("rerank-"):
        return "cohere", model.name
    if _from_environment("openai"):
        return "openai", model.name
    family = next((to for start, to in _FAMILIES.items() if model.name.startswith(start)), "openai")
    return family, model.name.removeprefix("openai/")


def resolve_endpoint(model: Model, run_base_url: str | None) -> Endpoint:
    """With an address given, the name goes to it as written: gateways use slashes of their own."""
    url, provider, name = model.base_url or run_base_url, "openai", model.name
    if url is None:
        provider, name = _provider_of(model)
        url = _from_environment(provider) or _PROVIDERS[provider][0]
        if not url:
            raise InputError(
                f"The model '{model.name}' needs AZURE_OPENAI_ENDPOINT, such as "
                "https://RESOURCE.openai.azure.com. Set it in the environment or in .env."
            )
    parts = urlsplit(url)
    hosts = {urlsplit(address).netloc: each for each, (address, *_) in _PROVIDERS.items()}
    host = hosts.get(parts.netloc.replace("localhost:", "127.0.0.1:"))
    version = parse_qs(parts.query).get("api-version", [""])[-1]
    if version or provider == "azure" or _AZURE_HOST.search(parts.hostname or ""):
        host, url = "azure", _azure_address(url, name, version)
    variable = model.api_key_env or _PROVIDERS[host or provider][1]
    key = read_key(variable)
    if key is None and model.api_key_env:
        raise InputError(f"{variable} is not set. Set it in the environment or in .env.")
    if key is None and host in _RESELLERS and provider == "openai" and read_key("OPENAI_API_KEY"):
        variable, key = "OPENAI_API_KEY", read_key("OPENAI_API_KEY")
    priced_as = _PROVIDERS[host][2] if host else "ollama" if provider == "ollama" else None
    return Endpoint(name, url, variable, priced_as, key, version or None)


def _azure_address(url: str, deployment: str, version: str) -> str:
    """From a resource's address, or from the whole target URI that Azure's portal shows."""
    address = re.sub("/(chat/completions|embeddings)$", "", url.partition("?")[0].rstrip("/"))
    if urlsplit(address).path not in ("", "/openai"):
        return address
    route = f"deployments/{deployment}" if version else "v1"
    return f"{address.removesuffix('/openai')}/openai/{route}"


def is_openai_model(endpoint: Endpoint) -> bool:
    named = CLOSED_MODELS["openai"].match(endpoint.model.removeprefix("openai/"))
    return endpoint.provider == "openai" or (endpoint.provider is None and bool(named))


def require_living(endpoint: Endpoint, preset: str | None) -> None:
    """A gateway or Azure may go on serving a model that OpenAI has shut down."""
    if endpoint.provider == "openai" and (ended := _SHUT_DOWN.get(endpoint.model)):
        raise retired(endpoint.model, f"was shut down on {ended}", preset)


def retired(model: str, how: str, preset: str | None) -> InputError:
    from recallboard_runner.presets import substitute_for

    remedy = Remedy("Name another, such as {} or {}.", DEFAULT_MODEL, STRONG_MODEL)
    if other := substitute_for(preset):
        remedy = Remedy("Run the recipe on substitute models with {}.", Setting("preset", other))
    return InputError(f"The model '{model}' {how}.", remedy=remedy)


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class EndpointOptions(Options):
    base_url: Url | None = Field(None, description="This model's own endpoint")
    api_key_env: VariableName | None = Field(None, description="The variable holding its key")

    def at_endpoint(self, name: str) -> Model:
        return Model(name, self.base_url, self.api_key_env)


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
