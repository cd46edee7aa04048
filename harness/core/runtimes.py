"""The runtimes other than onnxruntime. One of these on one device is a provider, `NAME-DEVICE`."""

from dataclasses import dataclass, field
from pathlib import Path

ONNXRUNTIME = "onnxruntime"
ADAPTERS = Path(__file__).parents[1] / "adapters"


@dataclass(frozen=True)
class OtherRuntime:
    """`package` is its key among a report's versions, and the first device is the default. `lacks`
    matches an error that only says "not supported". With the `exact` options it computes float32
    in float32, which is `exact_as` in its own API."""

    name: str
    title: str
    package: str
    project: str
    devices: tuple[str, ...]
    lacks: str
    exact: dict[str, str] = field(default_factory=dict)
    exact_as: str = ""
    logs_why: bool = False  # it refuses a file, and not in the error

    @property
    def adapter(self) -> Path:
        return ADAPTERS / f"on_{self.name}.py"

    @property
    def files(self) -> list[Path]:
        """All that the adapter is made of."""
        return sorted(ADAPTERS.glob(f"on_{self.name}.*"))


OTHER_RUNTIMES = {
    runtime.name: runtime
    for runtime in (
        OtherRuntime(
            "openvino",
            "OpenVINO",
            "openvino",
            "openvinotoolkit/openvino",
            ("cpu", "gpu", "npu"),
            r"(?i:does not support|doesn't support|No conversion rule|not supported|unsupported)",
            {"precision": "f32"},
            'INFERENCE_PRECISION_HINT="f32"',
        ),
        OtherRuntime(
            "opencv",
            "OpenCV",
            "opencv",
            "opencv/opencv",
            ("cpu",),
            r"(?i:not implemented|not supported|unsupported|can't create layer)",
            logs_why=True,
        ),
        OtherRuntime(
            "web",
            "onnxruntime-web",
            "onnxruntime-web",
            "microsoft/onnxruntime",
            ("wasm", "webgpu"),
            r"Could not find an implementation|unsupported data type|requires f16",
        ),
    )
}
