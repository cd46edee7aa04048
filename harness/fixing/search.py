"""From a failing attempt to the fewest remedies under which a file passes."""

import time
from dataclasses import replace
from pathlib import Path
from textwrap import shorten

from harness.core.findings import Finding
from harness.core.progress import LOG
from harness.core.recipe import Recipe, Remedy, of_kind
from harness.core.wording import short_path
from harness.diagnose.proposals import Proposal
from harness.fixing.attempts import Attempt, Attempts

_MOST_DEAD_ENDS = 40
_UNTRANSLATED = "No ONNX function found"  # the exporter's words


class Search:
    """Depth first: a remedy is followed up if the first fault has become another one."""

    def __init__(self, attempts: Attempts, deadline: float) -> None:
        self._attempts, self._deadline = attempts, deadline
        self._dead_ends = 0
        self.tried: list[str] = []
        self._stuck: list[tuple[Attempt, tuple[object, ...]]] = []

    @property
    def why_stopped(self) -> str | None:
        if time.monotonic() > self._deadline:
            return "search_seconds were up"
        is_spent = self._dead_ends >= _MOST_DEAD_ENDS
        return f"{_MOST_DEAD_ENDS} workarounds led nowhere" if is_spent else None

    def run(self, recipe: Recipe, seed: int, given: Path | None) -> Attempt | None:
        self._seed, self._given, self._seen = seed, given, {frozenset(recipe.steps)}
        found = self._from(self.attempt(recipe), (), may_be_broad=True)
        for remedy in found.recipe.steps if found else ():  # a later one may have covered it
            assert found is not None
            found = plain if (plain := self.without(found.recipe, remedy)).ok else found
        return found

    def attempt(self, recipe: Recipe) -> Attempt:
        return self._attempts.of(recipe, self._seed, self._given)

    def without(self, recipe: Recipe, remedy: Remedy) -> Attempt:
        """Where the exporter lacks an operator, no try is needed to know that there is no file."""
        is_needed = _UNTRANSLATED in remedy.fault and all(
            _UNTRANSLATED in r.fault for r in recipe.steps
        )
        is_needed &= not of_kind(recipe.steps, "exporter", "opset")
        return (
            Attempt(recipe.without(remedy)) if is_needed else self.attempt(recipe.without(remedy))
        )

    def _from(self, at: Attempt, earlier: tuple[object, ...], may_be_broad: bool) -> Attempt | None:
        if at.ok:
            return at
        earlier, setbacks = (*earlier, at.symptom), []
        for proposal in at.narrow:
            if (after := self._try(at, proposal, earlier)) and after.reach < at.reach:
                setbacks.append(after)
            elif after and (found := self._from(after, earlier, may_be_broad=False)):
                return found
            elif after:
                self._stuck.append((after, earlier))
        for after in setbacks:  # such as a decomposition into an operator that does not convert
            if found := self._from(after, earlier, may_be_broad=False):
                return found
        self._dead_ends += 1
        return self._broadly(at, earlier) if may_be_broad else None

    def _broadly(self, at: Attempt, earlier: tuple[object, ...]) -> Attempt | None:
        """From the start, and then with the narrow remedies that got furthest."""
        furthest = max(self._stuck, key=lambda item: len(item[0].recipe.steps), default=None)
        self._stuck.clear()
        for start, before in [(at, earlier), *([furthest] if furthest else [])]:
            for proposal in start.broad:
                after = self._try(start, proposal, (*before, start.symptom))
                if after and (found := self._from(after, before, may_be_broad=True)):
                    return found
        return None

    def _try(self, at: Attempt, proposal: Proposal, earlier: tuple[object, ...]) -> Attempt | None:
        """None if it is not new, or has not helped."""
        assert at.fault is not None
        recipe = at.recipe.plus(replace(remedy, fault=describe(at.fault)) for remedy in proposal)
        if self.why_stopped or frozenset(recipe.steps) in self._seen:
            return None
        self._seen.add(frozenset(recipe.steps))
        LOG.debug("trying to %s", words := "; ".join(map(str, proposal)))
        after = self.attempt(recipe)
        is_same = not after.ok and after.symptom in earlier
        left = describe(after.fault) if after.fault else str(after.report)
        outcome = "passes" if after.ok else "the bug stays" if is_same else f"then {left}"
        self.tried.append(f"{'  ' * len(at.recipe.steps)}{words}: {outcome}")
        self._dead_ends += is_same
        return None if is_same else after


def describe(fault: Finding) -> str:
    details = fault.diagnosis
    blamed = (details.culprit or details.operator) if details else None
    where = fault.stage, blamed, fault.source and short_path(fault.source)
    place = ", ".join(filter(None, where))
    return f"{fault.code}: {shorten(fault.headline, 160, placeholder='...')}" + (
        f" ({place})" if place else ""
    )
