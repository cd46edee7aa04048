"""Adding a stage, a node, a remedy and a bundle to a finding, which no failure here can harm."""

import shlex
from collections.abc import Callable
from dataclasses import dataclass, replace

from harness.artifact.file import Artifact
from harness.artifact.storage.reading import load_graph
from harness.checks import advice
from harness.checks.outcome import Evidence
from harness.core.budget import SPENT, OutOfBudget, budget_left, check_budget
from harness.core.errors import summarise
from harness.core.findings import Code, Diagnosis, Finding, Point
from harness.core.providers import Provider
from harness.core.wording import short_path
from harness.diagnose import passes, remedies, stage
from harness.diagnose.branches import branch_between
from harness.diagnose.bundling import Material, write_bundle
from harness.diagnose.context import DiagnosisContext, OutOfTimeError
from harness.diagnose.contracts import usual_contract
from harness.diagnose.culprit import (
    Culprit,
    Origin,
    describe_node,
    describe_source,
    named_in,
    origin_at,
    origin_of,
)
from harness.diagnose.error_map import error_map
from harness.diagnose.failed_export import has_met_a_branch, origins_of_failed_export
from harness.diagnose.frozen import frozen_numbers
from harness.diagnose.layers.explaining import Explainer, describe_layers
from harness.diagnose.nodes import NodeSearch
from harness.diagnose.proposals import Lead, narrow_proposals
from harness.diagnose.slips.search import find_slip
from harness.diagnose.slips.slip import Slip, Suspect
from harness.diagnose.stage import Blame
from harness.diagnose.symptom import Symptom
from harness.report.bundle.folder import run_script
from harness.report.bundle.issue import what_it_holds
from harness.report.bundle.script import GONE
from harness.report.results import Result
from harness.runtime.session import UNOPTIMISED, Backend

_FIX = "run `onnx-parity fix`, which has a workaround to try"
_OR_FIX = "or run `onnx-parity fix`, which looks for the narrowest workaround and verifies it"
_ANEW = "`onnx-parity fix TARGET OUTPUT --onnx FILE` looks for a right export, with these names"
_CONVERT = "`onnx-parity fix --precision {} TARGET OUTPUT` keeps in float32 what needs it"
_REWRITE_BRANCH = "an export keeps one side of a Python branch: use torch.where or torch.cond"
_REWRITE_VALUE = (
    "the export froze something of the example: keep it a tensor, with x.size(0) for len(x) and "
    "no int() or item(), and give each input a tensor of its own"
)
_MOST_POINTS = 600
_LARGEST_SHARE = 1e9  # JSON has no infinity


@dataclass(frozen=True)
class Problem:
    """A finding with all that is known of it. `others` are the other errors of the same file."""

    result: Result
    finding: Finding
    evidence: Evidence | None
    file: Artifact | None
    provider: Provider | None
    others: set[tuple[Code, str]]

    def symptom_on(self, bench: DiagnosisContext) -> Symptom | None:
        if not (self.evidence and self.file and self.provider):
            return None
        view, file = self.evidence.view, bench.setup.pairing(self.file).file
        backend = Backend(bench.setup.runtime, (view and view.provider) or self.provider)
        bench, file = (bench.on(view), view.file or file) if view else (bench, file)
        return Symptom(bench, self.finding, self.evidence, file, backend)


class Diagnoser:
    def __init__(self, bench: DiagnosisContext, problem: Problem) -> None:
        self._problem, self._symptom = problem, problem.symptom_on(bench)
        self._whole = bench
        self._bench = bench = self._symptom.bench if self._symptom else bench
        self._blame: Blame | None = None
        self._culprit: Culprit | None = None
        self._search: NodeSearch | None = None
        self._details = Diagnosis()
        self._has_tried_remedies = self._has_proposal = False
        self._culprits: list[str] = []
        self._branch: Origin | None = None
        self._breach: str | None = None
        self._frozen: str | None = None
        self._contract: str | None = None
        self.slip: Slip | None = None
        seen = problem.evidence
        is_by_layer = seen and seen.key and bench.tolerances.similar
        self._explainer = Explainer(self._symptom) if self._symptom and is_by_layer else None
        self._troubles: dict[str, list[str]] = {}

    def attempt(self, what: str, step: Callable[[], None], is_timed: bool = True) -> None:
        result, finding = self._problem.result, self._problem.finding
        key = result.label, result.check, finding.identity, what
        try:
            check_budget()
            with self._bench.supervised(key, is_timed):
                step()
        except (OutOfTimeError, OutOfBudget) as stop:
            limit = f"its {self._bench.job.diagnose:g} s were up; set diagnose= to more"
            limit = SPENT if isinstance(stop, OutOfBudget) or budget_left() <= 0 else limit
            self._troubles.setdefault(limit, []).append(what)
        except Exception as error:
            self._troubles.setdefault(summarise(error)[:200], []).append(what)

    def find_slip(self) -> None:
        problem, symptom, bench = self._problem, self._symptom, self._bench
        symptom = None if symptom and symptom.evidence.is_dropped else symptom
        if problem.file and problem.provider:
            file = symptom.file if symptom else problem.file
            own = problem.file if problem.file.schema.has_noise else file
            self.slip = find_slip(Suspect(bench, file, own, symptom))

    def find_contract(self) -> None:
        if symptom := self._symptom:
            self._contract = usual_contract(
                self._whole, symptom.trial, self._problem.result.mode, self._problem.provider
            )

    def find_stage(self) -> None:
        problem, symptom = self._problem, self._symptom
        self._bench.seconds_left()
        if symptom and self._explainer:
            self._blame = stage.stage_in_lower_precision(symptom)
        elif symptom:
            key, actual = symptom.evidence.key, symptom.actual
            if key and actual is not None and problem.finding.severity == "error":
                rows = error_map(
                    symptom.trial.steps[-1][key], actual, self._bench.tolerances.of(key)
                )
                self._details = replace(self._details, shape=actual.shape, error_map=rows)
            self._blame = stage.stage_of(symptom)
        elif problem.finding.code == "export-error":
            self._blame = stage.stage_of_failed_export(self._bench, problem.finding)
        else:
            check = problem.result.check
            self._blame = stage.stage_of_flaw(self._bench, problem.finding, check, problem.provider)

    def find_node(self) -> None:
        finding, file, symptom = self._problem.finding, self._problem.file, self._symptom
        if self._explainer:
            self._culprit, self._breach = self._explainer.breach() or (None, None)
        elif symptom and not symptom.evidence.is_dropped:
            self._bench.seconds_left()
            unshrunk = symptom.evidence.unshrunk
            if unshrunk and self._blame and self._blame.stage == "capture":
                # On zeros, two different programs agree for a while by chance.
                symptom = replace(symptom, evidence=unshrunk)
            if self._blame and self._blame.stage == "capture":
                line = branch_between(self._bench.reference, symptom.trial.calls[-1])
                self._branch = line and origin_at(line, None, None)
                self._frozen = frozen_numbers(self._bench.reference)
            self._search = NodeSearch(symptom)
            self._culprit = self._search.find(self._blame or Blame(None, ""))
        elif finding.code == "invalid-model" and file:
            node = named_in(finding.headline, load_graph(file.path).graph)
            self._culprit = Culprit(node, origin_of(node, ())) if node else None
        elif finding.code == "export-error":
            origin = next(origins_of_failed_export(self._bench, finding), Origin())
            self._culprit = Culprit(None, origin)
            self._branch = origin if has_met_a_branch(self._bench) else None

    def find_pass(self) -> None:
        symptom, found = self._symptom, None
        if self._blame and self._blame.stage == "runtime-opt" and symptom:
            found = passes.runtime_pass(symptom)
        elif self._blame and self._blame.stage == "optimize":
            self._culprits = passes.exporter_passes(self._bench, self._is_right)
            found = " and ".join(self._culprits) or None
        self._details = replace(self._details, culprit=found)

    def find_layers(self) -> None:
        """Behind a value that is out of range, no layer gets inputs to be judged on."""
        if (
            self._explainer
            and not (self._breach or self._blame)
            and (found := self._explainer.layers())
        ):
            self._details = replace(self._details, layers=tuple(layer for layer, _ in found))
            if found[0][0].fault:
                self._culprit = Culprit(found[0][1].node, found[0][1].origin)

    def find_remedy(self) -> None:
        problem, blamed = self._problem, self._blame.stage if self._blame else None
        is_derived = problem.evidence and problem.evidence.view  # no other export is that file
        if is_derived and not (self._explainer and blamed == "runtime-opt"):
            return
        if blamed == "runtime-opt" and self._symptom:
            found = remedies.runtime_remedy(self._symptom, self._details.culprit)
        else:
            found = remedies.export_remedy(
                self._bench,
                problem.file,
                problem.finding,
                problem.result.check,
                blamed,
                problem.provider,
                self._symptom,
                problem.others,
            )
        self._details, self._has_tried_remedies = replace(self._details, remedy=found), True
        if not self._bench.job.graph_pass:  # whose faults `fix` has no remedy for
            self._has_proposal = bool(found) or any(narrow_proposals(self._bench, self.lead()))

    def lead(self) -> Lead:
        return Lead(self.finding(), self._problem.file, self._symptom, tuple(self._culprits))

    def write_bundle(self) -> None:
        problem = self._problem
        if self._symptom or problem.result.check == "export":
            place = problem.result.findings.index(problem.finding)
            file = self._symptom.file if self._symptom else problem.file
            found = self.finding(), file, self._symptom, self._culprit, self._search
            folder = write_bundle(self._bench, Material(problem.result, place, *found))
            self._details = replace(self._details, bundle=str(folder.absolute()))
            if (
                self._symptom
                and run_script(folder, self._symptom.backend.python).returncode == GONE
            ):
                why = "a new session does not show the bug, so it needs earlier runs or luck"
                self._troubles[why] = ["how to repeat it"]

    def finding(self) -> Finding:
        finding, blame, culprit = self._problem.finding, self._blame, self._culprit or Culprit(None)
        finding = self.slip.named_in(finding) if self.slip else finding
        origin, node = culprit.origin, culprit.node
        name = node.name if node else None
        details = replace(
            self._details,
            operator=origin.operator,
            module=origin.module,
            trail=_thinned(culprit.trail, name),
            span=() if culprit.is_one_node else tuple(str(one.name) for one in culprit.span),
        )
        remedy = details.remedy
        if ("next", advice.EVAL) in finding.rows:
            remedy = None  # the likelier cause is named already
        elif self._has_tried_remedies:
            finding = finding.without_rows(("next", advice.LIFT), ("next", advice.STALE_STATE))
        narrowed = f"; {details.culprit} is to blame" if details.culprit else ""
        troubles = (f"{' and '.join(steps)}: {why}" for why, steps in self._troubles.items())
        finding = finding.with_rows(
            stage=f"{blame.stage or 'undecided'}: {blame.why}{narrowed}" if blame else None,
            node=describe_node(culprit),
            source=describe_source(origin),
            range=self._breach,
            layers=describe_layers(details.layers),
            branch=describe_source(self._branch) if self._branch else None,
            frozen=self._frozen,
            serving=self._contract,
            next="\n".join(filter(None, (remedy, self._further(remedy)))),
            repro=details.bundle
            and f"onnx-parity replay {shlex.quote(short_path(details.bundle))}",
            private=details.bundle and f"that folder {what_it_holds(bool(self._problem.file))}",
            unknown="\n".join(troubles),
        )
        return replace(
            finding,
            stage=blame.stage if blame else finding.stage,
            node=name if culprit.is_one_node else None,
            source=origin.source,
            diagnosis=None if details == Diagnosis() else details,
        )

    def _further(self, remedy: str | None) -> str | None:
        similar = self._bench.tolerances.similar
        if similar and self._bench.setup.producer.given and (self._breach or self._details.layers):
            return _CONVERT.format(similar.precision)
        if self._breach:
            return _FIX
        if self._has_proposal and ("next", advice.EVAL) not in self._problem.finding.rows:
            return _OR_FIX if remedy else _FIX
        if self._blame and self._blame.stage is None and self._symptom and not similar:
            return _ANEW if self._can_export_anew() else None
        is_frozen = self._blame and self._blame.stage == "capture" and self._symptom
        if not (is_frozen or self._branch) or self._problem.finding.code == "state":
            return None
        change = _REWRITE_BRANCH if self._branch else _REWRITE_VALUE
        return change + f"\nor {_ANEW}" * self._can_export_anew()

    def _can_export_anew(self) -> bool:
        setup, is_error = self._bench.setup, self._problem.finding.severity == "error"
        is_given = setup.producer.given and not self._bench.job.graph_pass
        return bool(is_error and is_given and not setup.behaviour.is_a_file)

    def _is_right(self, file: Artifact) -> bool:
        problem = self._problem
        if self._symptom:
            # As the stage was found: a fusion may have a fault of its own.
            return self._symptom.is_in(self._symptom.run(file, tuning=UNOPTIMISED)) is False
        if problem.result.check == "export":
            return self._bench.is_valid(file)
        exported = replace(self._bench.unoptimised(), artifact=file)
        errors = self._bench.errors_in(exported, problem.provider, [problem.result.check])
        return all(error.identity != problem.finding.identity for error in errors)


def _thinned(trail: list[Point], keep: str | None) -> tuple[Point, ...]:
    stride = len(trail) // _MOST_POINTS + 1
    return tuple(
        Point(point.node, float(f"{min(point.share, _LARGEST_SHARE):.3g}"))
        for index, point in enumerate(trail)
        if index % stride == 0 or point.node == keep
    )
