"""The remedies that made a file right, as plain data. docs/reference/formats.md has the format."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from harness.core.errors import UsageError
from harness.core.files import (
    MOST_TOML_BYTES,
    as_path,
    from_versioned,
    read_json,
)
from harness.core.migrations import exporter_in

RECIPE_FORMAT = 2

Kind = Literal[
    "rule", "optimizer", "operator", "apart", "widen", "repair", "lift", "opset", "exporter",
    "switch", "rewrite", "declare", "example",
]  # fmt: skip
OF_THE_FILE: tuple[Kind, ...] = (
    "apart",
    "widen",
    "repair",
    "declare",
)  # the others steer the export
_WORDS: dict[Kind, str] = {
    "rule": "optimize without {target}",
    "optimizer": "export with {target}=False",
    "operator": "export {target} by {way}",
    "apart": "keep onnxruntime from fusing {target} with the {way} after it",
    "widen": "run {target} on {way}",
    "repair": "repair the {target} of the weights",
    "lift": 'export with lift="{target}"',
    "opset": "export with opset={target}",
    "exporter": 'export with exporter="{target}"',
    "switch": 'export with the model\'s {target}="{way}"',
    "rewrite": "export `{way}` in {target} as control flow of the graph",
    "example": "export on an example with {target}={way}",
    "declare": "declare the shape of {target} as {way}",
}
_MOST_REMEDIES = 1000


@dataclass(frozen=True)
class Remedy:
    kind: Kind
    target: str
    way: str = ""
    fault: str = field(default="", compare=False, repr=False)

    def __str__(self) -> str:
        return _WORDS[self.kind].format(target=self.target, way=self.way)


@dataclass(frozen=True)
class Recipe:
    """`export` has the options that were asked for, and `ports` the arguments of a Case that keep
    a given file's ports. `environment` has the versions that needed the `steps`."""

    steps: tuple[Remedy, ...] = ()
    export: dict[str, Any] = field(default_factory=dict)
    ports: dict[str, Any] = field(default_factory=dict)
    environment: dict[str, Any] = field(default_factory=dict)

    def plus(self, remedies: Iterable[Remedy]) -> "Recipe":
        return replace(self, steps=(*self.steps, *remedies))

    def without(self, remedy: Remedy) -> "Recipe":
        return replace(self, steps=tuple(step for step in self.steps if step != remedy))

    def to_dict(self) -> dict[str, Any]:
        return json.loads(json.dumps({"format": RECIPE_FORMAT, **asdict(self)}))

    def save(self, path: str | Path) -> None:
        Path(path).write_text(json.dumps(self.to_dict(), indent=1) + "\n", "utf-8")


def of_kind(remedies: Iterable[Remedy], *kinds: Kind) -> list[Remedy]:
    return [remedy for remedy in remedies if remedy.kind in kinds]


def parse_recipe(name: str, given: Any) -> Recipe:
    """From its path, or from its JSON as a bundle holds it."""
    if isinstance(given, Recipe):
        return given
    where = "The recipe" if isinstance(given, dict) else as_path(given, name)
    data = read_json(where, MOST_TOML_BYTES) if isinstance(where, Path) else given
    if not isinstance(data, dict) or type(data.get("format")) is not int or "steps" not in data:
        raise UsageError(f'{where} is not a recipe of `fix`: it needs "format" and "steps".')
    recipe: Recipe = from_versioned(Recipe, data, RECIPE_FORMAT, where, "a recipe of `fix`")
    if len(recipe.steps) > _MOST_REMEDIES:
        raise UsageError(f"{where} has more than the limit of {_MOST_REMEDIES} steps.")
    for number, step in enumerate(recipe.steps, 1):
        has_way = step.kind != "widen" or len(step.way.split(" in place of ")) == 2
        number_in = {"opset": step.target, "example": step.way}.get(step.kind, "0")
        if not has_way or not number_in.isdecimal():
            raise UsageError(f"{where} is not a recipe of `fix`: step {number} says to {step}.")
    renamed = partial(exporter_in, data["format"])
    steps = (
        replace(s, target=renamed(s.target)) if s.kind == "exporter" else s for s in recipe.steps
    )
    export = {k: renamed(v) if k == "exporter" else v for k, v in recipe.export.items()}
    return replace(recipe, steps=tuple(steps), export=export)
