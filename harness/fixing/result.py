"""What `fix` did."""

from dataclasses import dataclass
from pathlib import Path

from harness.core.scores import worst_first
from harness.core.wording import listed
from harness.report.results import Report

_SLOWER = 1.1  # less may be the machine


def recipe_of(file: Path) -> Path:
    return file.parent / f"{file.stem}.recipe.json"


@dataclass(frozen=True)
class FixStep:
    """One remedy. Its costs are against the same file without it, and None if that has none.

    Attributes:
        fault: What was wrong.
        remedy: What was done about it.
        nodes, bytes: How many the file has gained.
        time: Its run time on the example, as a multiple.
        changes: What it changed of the ports, the dynamic axes and the opset.
    """

    fault: str
    remedy: str
    nodes: int | None = None
    bytes: int | None = None
    time: float | None = None
    changes: tuple[str, ...] = ()

    def __str__(self) -> str:
        cost = "none to compare: there is no file without it"
        if self.nodes is not None and self.bytes is not None:
            cost = f"{self.nodes:+,} node{'s' * (abs(self.nodes) != 1)}, {self.bytes:+,} bytes"
            cost += f", {self.time:.2f} times the run time" if self.time else ""
        rows = [("problem", self.fault), ("cost", cost), *(("changes", c) for c in self.changes)]
        return "\n".join([self.remedy, *(f"  {label:<7} {text}" for label, text in rows)])


@dataclass(frozen=True)
class FixResult:
    """`path` and `recipe` are None if nothing was written. `report` is that of the written file,
    or else of the first one, with all that was tried. After a conversion, `kept` has the nodes that
    stay in float32, and `size` is a share of the float32 file's."""

    report: Report
    path: Path | None = None
    steps: tuple[FixStep, ...] = ()
    recipe: Path | None = None
    kept: tuple[str, ...] = ()
    size: float | None = None

    @property
    def ok(self) -> bool:
        return self.path is not None

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        if not self.ok:
            return f"{self.report}\nnot fixed: nothing was written"
        steps = [f"{number}. {step}" for number, step in enumerate(self.steps, 1)]
        if self.size is not None:
            figures = [found for result in self.report.results for found in result.similarity]
            worst = worst_first(figures)
            steps.append(f"  kept    {listed(self.kept, 8) or 'none'}")
            steps.append(
                f"  size    {self.size:.1%} of the float32 file" + ", so no gain" * (self.size >= 1)
            )
            if (time := self.steps[-1].time if self.steps else None) and time > _SLOWER:
                steps.append(
                    f"  speed   slower here than the float32 file: {time:.2f} times its time"
                )
            steps.append(f"  figures {listed((f'{s.output} has {s}' for s in worst), 2)}")
        recipe = f", and its recipe {self.recipe}" if self.recipe else ""
        seed = self.report.environment["seed"]
        done = f"wrote {self.path}{recipe}; the file passes on the new seed {seed}"
        left = sum(f.severity == "warning" and f.code != "name" for f in self.report.findings)
        rest = [f"warnings that remain: {left}; with strict, those are searched too"] * bool(left)
        return "\n".join([*(steps or ["no workaround was needed"]), done, *rest])

    def __repr__(self) -> str:
        return f"<FixResult: {self}>"
