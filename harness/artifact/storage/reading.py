"""Reading an ONNX file, or saying in plain words why it cannot be read."""

from pathlib import Path

import onnx_ir as ir

from harness.artifact.storage.framing import read_model
from harness.artifact.storage.tensors import stored_tensors
from harness.core.errors import UsageError, one_line
from harness.core.files import LFS_POINTER, start_of
from harness.core.progress import silenced

MOST_BYTES = 2**31 - 1
_NOT_MODELS = {
    LFS_POINTER: "it is a Git LFS pointer, not the data. Run `git lfs pull`",
    b"<!doctype": "it is a web page. Download the raw file",
    b"<html": "it is a web page. Download the raw file",
    b"pk\x03\x04": "it is a zip archive, such as a PyTorch checkpoint",
    b"\x1f\x8b": "it is compressed with gzip. Unpack it",
}


def load_graph(path: Path, as_linked: bool = False) -> ir.Model:
    """External data stays on disk until it is used. It is unreadable if left `as_linked`."""
    if not path.is_file():
        why = "it is a link to a file that is gone" if path.is_symlink() else "no such file"
        raise UsageError(f"Cannot read {path}: {'it is a folder' if path.is_dir() else why}.")
    _check_contents(path)
    try:
        with silenced("onnx_ir.serde"):  # what it would say of a bad graph, the checker says
            model = read_model(path)
    except Exception as error:
        why = (
            "it is cut short or damaged"
            if start_of(path)[:1] == b"\x08"
            else "it is some other kind of file"
        )
        raise UsageError(
            f"Cannot read {path} as an ONNX model: {why} ({one_line(str(error))})"
        ) from error
    if not model.graph.outputs and not len(model.graph):
        raise UsageError(f"Cannot read {path} as an ONNX model: it holds no graph.")
    if not model.opset_imports and model.ir_version >= 3:  # they follow the graph in the file
        raise UsageError(f"Cannot read {path} as an ONNX model: it is cut short, or has no opset.")
    for _, tensor in stored_tensors(model):
        if tensor.dtype == ir.DataType.UNDEFINED:
            raise UsageError(f"Cannot read {path} as an ONNX model: a stored tensor has no type.")
        if isinstance(tensor, ir.ExternalTensor):
            tensor.base_dir = path.absolute().parent  # onnx-ir leaves out those in functions
            _check_external(tensor, path)
    if path.is_symlink() and not as_linked:
        _follow_links(model)
    return model


def _follow_links(model: ir.Model) -> None:
    """onnx-ir reads no data through a link that leaves the folder, as a cache's links do."""
    for value in (value for graph in model.graphs() for value in graph.initializers.values()):
        if isinstance(old := value.const_value, ir.ExternalTensor):
            file = Path(old.path).resolve()
            place = file.name, old.offset, old.length, old.dtype
            value.const_value = ir.ExternalTensor(
                *place, shape=old.shape, name=str(old.name), base_dir=file.parent
            )


def _check_contents(path: Path) -> None:
    start, size = start_of(path), path.stat().st_size
    why = next((why for mark, why in _NOT_MODELS.items() if start.lower().startswith(mark)), None)
    if not size:
        why = "it is empty"
    elif size > MOST_BYTES:
        why = "it is larger than 2 GiB, the limit of the format. Larger weights go beside the file"
    if why:
        raise UsageError(f"Cannot read {path} as an ONNX model: {why}.")


def _check_external(tensor: ir.ExternalTensor, path: Path) -> None:
    data, where = Path(tensor.path), f"{path} keeps weights in {tensor.location}"
    if not data.is_file():
        raise UsageError(f"{where}, which is missing.")
    homes = [path.absolute().parent.resolve()]
    if path.is_symlink() and not {"..", "/"} & set(Path(tensor.location).parts):
        store = path.resolve().parent  # a cache keeps both files in one, perhaps in sections
        homes.append(store.parent if store.parent.name == "blobs" else store)
    if not any(map(data.resolve().is_relative_to, homes)):
        raise UsageError(f"{where}, which leads out of its folder. Copy it beside the file.")
    if data.stat().st_nlink > 1:
        raise UsageError(f"{where}, which is a hard link: onnx refuses those. Make it a copy.")
    if data.stat().st_size < 1024 and start_of(data).startswith(LFS_POINTER):
        raise UsageError(f"{where}, and {_NOT_MODELS[LFS_POINTER]}.")
    if data.stat().st_size < (tensor.offset or 0) + tensor.nbytes:
        raise UsageError(f"{where}, which is cut short: it ends before {tensor.name} does.")
