"""Writing so that a failure leaves earlier files whole, and a success keeps links and modes."""

import os
import shutil
import stat
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from harness.core.errors import UsageError
from harness.core.outputs import check_data_file, check_spared, is_stream
from harness.core.supervision import remove_after_a_death


@contextmanager
def staged(target: Path, sources: Iterable[Path] = ()) -> Iterator[Path]:
    """Yield a path to write to. On success it and the files beside it move to `target`'s folder.

    `sources` are the files that the work reads, which it must not replace. A pipe or a device is
    written into.
    """
    if not is_stream(target):
        with staged_together([target], sources) as (draft,):
            yield draft
        return
    with _naming(target), tempfile.TemporaryDirectory(prefix="onnx-parity-") as folder:
        yield (draft := Path(folder, "draft"))
        with suppress(BrokenPipeError), target.open("ab") as stream:
            stream.write(draft.read_bytes())


@contextmanager
def staged_together(targets: Sequence[Path], sources: Iterable[Path] = ()) -> Iterator[list[Path]]:
    """All or none. A target whose path is not written to stays as it is."""
    sources, drafts = [*sources], {}
    with _naming(targets[-1]), ExitStack() as stack:
        for target in targets:
            check_spared(target, sources)
            real = Path(os.path.realpath(target))
            real.parent.mkdir(parents=True, exist_ok=True)
            drafts[real] = _scratch_beside(real, stack) / real.name
            remove_after_a_death(drafts[real].parent)
        yield [*drafts.values()]

        moves: dict[Path, Path] = {}
        for real, draft in drafts.items():
            for file in sorted(draft.parent.iterdir(), key=lambda file: file == draft):
                place = real.with_name(file.name)
                if file != draft:
                    check_data_file(place, real, sources)
                _take_over(file, place if place.exists() else real)
                moves[place] = file
        _move_together(moves, stack)


def make_private_folder(folder: Path) -> None:
    """For what may hold the user's weights or data. Unless it was there, git is to ignore it."""
    is_ours = not folder.exists() or folder.name == "parity-out"
    folder.mkdir(parents=True, exist_ok=True)
    if is_ours:
        with suppress(FileExistsError), (folder / ".gitignore").open("x") as file:
            file.write("*\n")


@contextmanager
def _naming(target: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"Cannot write {target}: {error.strerror or error}.") from error


def _scratch_beside(file: Path, stack: ExitStack) -> Path:
    return Path(
        stack.enter_context(tempfile.TemporaryDirectory(dir=file.parent, prefix=".parity-"))
    )


def _take_over(new: Path, old: Path) -> None:
    with suppress(FileNotFoundError):
        earlier = old.stat()
        with suppress(PermissionError):
            shutil.chown(new, earlier.st_uid, earlier.st_gid)
        new.chmod(stat.S_IMODE(earlier.st_mode))


def _move_together(moves: Mapping[Path, Path], stack: ExitStack) -> None:
    """The last file leaves first and comes last, so it never meets the wrong data."""
    earlier: dict[Path, Path] = {}
    try:
        for place in reversed([*moves]) if len(moves) > 1 else ():
            if os.path.lexists(place):
                earlier[place] = _scratch_beside(place, stack) / place.name
                place.replace(earlier[place])
        for place, file in moves.items():
            file.replace(place)
    except BaseException:
        for place, file in moves.items():
            if place in earlier and os.path.lexists(earlier[place]):
                earlier[place].replace(place)
            elif len(moves) > 1 and not file.exists():
                place.unlink()
        raise
