"""The case of a timm model."""

from functools import partial
from pathlib import Path
from typing import Any

from harness.core.progress import LOG
from harness.model.case import Case
from harness.sources.hub import preprocessing
from harness.sources.hub.examples import Sizes, picture_example
from harness.sources.hub.files import Ports
from harness.sources.hub.plain import assemble
from harness.sources.hub.skeletons import skeleton, with_factory
from harness.sources.hub.source import HubRepo


def is_timm(config: dict[str, Any]) -> bool:
    return "architecture" in config and "model_type" not in config


def timm_case(source: HubRepo, ports: Ports | None) -> Case:
    model = _build(source) if source.weights else skeleton(partial(_build, source))
    LOG.info("%s: image-classification as timm's %s", source.name, type(model).__name__)
    sizes, name = Sizes.fixed_by(ports), next(iter(ports or ()), "x")
    with source.reading("preprocessor", "timm") as timm:
        data = timm.data.resolve_data_config(model=model)
        data["input_size"] = [sizes.of(name, n) or s for n, s in enumerate(data["input_size"], 1)]
        transform = timm.data.create_transform(**data)
    settings = {"image_mean": data["mean"], "image_std": data["std"]}
    example = picture_example("x", (sizes.batch(name), *data["input_size"]), settings)
    example.preprocess = partial(preprocessing.transformed, "x", transform)
    case = assemble(source.name, model, example, ports)
    case.output_names = ("logits",) if ports is None else None
    return case if source.weights else with_factory(case, partial(_build, source))


def _build(source: HubRepo) -> Any:
    where = "local-dir" if Path(source.place).is_dir() else "hf-hub"
    with source.reading("model", "timm") as timm:
        place = f"{source.place}@{source.revision}" if source.revision else source.place
        return timm.create_model(f"{where}:{place}", pretrained=source.weights).eval()
