"""The results of an audit."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from lidframe.corpus.corpus import Corpus
from lidframe.corpus.utterance import Utterance

WRONG_LABEL = "wrong label"


@dataclass
class Finding:
    """The audit's result for one utterance."""

    utterance: Utterance
    #: Its most probable language, which may equal its label. None if it wasn't scored.
    suggested: str | None = None
    #: The probability that it is not speech in the labelled language.
    confidence: float = 0.0
    #: The details of each problem, by type. docs/curation.md lists the types.
    problems: dict[str, str] = field(default_factory=dict)

    @property
    def wrong_label_probability(self) -> float | None:
        """`confidence`, or None if the row has a problem that is not about its label, such as no speech."""
        return self.confidence if self.problems.keys() <= {WRONG_LABEL, "duplicate"} else None


@dataclass(frozen=True)
class Audit:
    """The result of `audit`."""

    title: str
    #: One for each utterance, in descending order of `confidence`.
    findings: list[Finding] = field(repr=False)
    caveats: list[str]

    @property
    def problems(self) -> dict[str, list[Finding]]:
        """The findings with each type of problem."""
        by_type = defaultdict(list)
        for finding in self.findings:
            for problem_type in finding.problems:
                by_type[problem_type].append(finding)
        return dict(by_type)

    @property
    def speakers(self) -> dict[str, list[Finding]]:
        """The findings of each speaker who has several wrong labels, and more of those than right ones."""
        utterance_counts = Counter(finding.utterance.speaker for finding in self.findings)
        by_speaker = defaultdict(list)
        for finding in self.problems.get(WRONG_LABEL, []):
            by_speaker[finding.utterance.speaker].append(finding)
        return {
            speaker: findings
            for speaker, findings in by_speaker.items()
            if speaker and len(findings) > max(utterance_counts[speaker] / 2, 1)
        }

    def clean(self) -> Corpus:
        """The utterances that have no problem, and one of each set of copies."""
        utterances = (finding.utterance for finding in self.findings if not finding.problems)
        return Corpus(sorted(utterances, key=lambda utterance: utterance.id), self.title)


def format_probability(probability: float | None) -> str:
    """An estimate is never shown as 100%."""
    return "" if probability is None else f"{min(probability, 0.999):.1%}"
