"""What the gate found, for programs and for people."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from monitor.core.blocks import show
from monitor.gate.candidate import Candidate, Difference

Outcome = Literal["sound", "harmful", "could not judge"]
EXIT_CODES: dict[Outcome, int] = {"sound": 0, "harmful": 1, "could not judge": 2}


@dataclass(frozen=True)
class Verdict:
    verdict: Outcome
    reason: str = ""  # why it could not judge
    rows: int = 0
    labelled: int = 0
    findings: list[dict[str, Any]] = field(default_factory=list)  # as incidents are, the gravest first
    candidate: Candidate | None = None

    def __bool__(self) -> bool:
        """So that `assert judge(...)` passes only what is sound."""
        return self.verdict == "sound"

    @property
    def culprits(self) -> list[dict[str, Any]]:
        """Of the findings that make it harmful."""
        return [
            one for found in self.findings if found["severity"] == "critical" for one in found["culprits"]
        ]

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"culprits": self.culprits}

    def lines(self) -> Iterator[str]:
        counts = f"{self.rows:,} rows, of which {self.labelled:,} have a label." * bool(self.rows)
        yield f"{self.verdict.capitalize()}. {self.reason or counts}"
        yield from (f"[{one['severity']}] {one['summary']}" for one in self.findings)
        if self.candidate:
            yield from map(_of_difference, (self.candidate.overall, *self.candidate.segments))
            if changes := ", ".join(
                f'"{name}" {size:+.3g}' for name, size in self.candidate.features.items()
            ):
                yield f"The largest changes in loss contribution: {changes}."

    def __str__(self) -> str:
        return "\n".join(self.lines())


def _of_difference(one: Difference) -> str:
    change, low, high = (f"{part / (one.served_loss or 1):+.1%}" for part in (one.change, one.low, one.high))
    subject = f"  In {one.segment}: {one.verdict};" if one.segment else f"The candidate is {one.verdict}:"
    losses = f"{show(one.served_loss + one.change)} against {show(one.served_loss)}"
    return f"{subject} its loss is {losses} ({change}; 95% interval {low} to {high}), on {one.rows:,} rows."
