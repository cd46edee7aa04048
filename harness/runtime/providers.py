"""Execution providers, by the short names that users type."""

from dataclasses import dataclass

from harness.errors import unknown

# TF32 keeps 10 bits of a float32 product, which would drown the faults that we look for.
_PROVIDERS: dict[str, tuple[str, dict[str, str]]] = {
    "cpu": ("CPUExecutionProvider", {}),
    "cuda": ("CUDAExecutionProvider", {"use_tf32": "0"}),
}


@dataclass(frozen=True)
class Provider:
    """If a provider does not work, that is an error when it is `required`, and else a skip."""

    name: str
    required: bool = True

    @property
    def runtime_name(self) -> str:
        return _PROVIDERS[self.name][0]

    @property
    def options(self) -> dict[str, str]:
        return _PROVIDERS[self.name][1]

    def __str__(self) -> str:
        return self.name


DEFAULT_PROVIDERS = (Provider("cpu"), Provider("cuda", required=False))


def parse_provider(given: object) -> Provider:
    if isinstance(given, Provider):
        return given
    name = str(given).lower().removesuffix("executionprovider")
    if name not in _PROVIDERS:
        raise unknown("provider", given, _PROVIDERS)
    return Provider(name)
