"""The files that `audit` writes: the ranked table, and the page with its script of paths."""

from pathlib import Path

from lidframe.corpus.corpus import Corpus
from lidframe.curation.audit_page import render_audit_page
from lidframe.curation.corpus_table import CorpusTable
from lidframe.curation.findings import Audit, Finding
from lidframe.errors import LidframeError
from lidframe.pages.audio import AudioSources, PathScript
from lidframe.storage.files import check_output, write_output
from lidframe.storage.text import format_rows

#: The corpus's other columns follow these.
_COLUMNS = ["utt", "path", "language", "suggested", "confidence", "problems", "note"]
_COLUMNS += ["speaker", "domain", "start", "end", "channel", "track"]


def check_audit_output(path: Path, data_path: Path | None) -> None:
    if path.suffix.lower() != ".tsv":
        raise LidframeError(f"{path} should end in .tsv. The page goes beside it, as .html.")
    if data_path and data_path.resolve() == path.resolve():
        raise LidframeError(f"{path} is the corpus, which an audit never changes. Choose another name.")
    for output_path in (path, path.with_suffix(".html"), PathScript(path).path):
        check_output(output_path, "audit")


def write_audit(path: Path, audit: Audit, corpus: Corpus, data_path: Path | None, embed_audio: bool) -> None:
    table, path_script = CorpusTable(corpus.utterances), PathScript(path)
    indices = {utterance.id: index for index, utterance in enumerate(corpus)}
    ranked = {indices[finding.utterance.id]: finding for finding in audit.findings}
    page = render_audit_page(audit, ranked, table, data_path, AudioSources(path_script, embed_audio))
    write_output(path, _format_ranked_table(table, ranked), "audit")
    write_output(path_script.path, path_script.format_source(), "audit")
    write_output(path.with_suffix(".html"), page, "audit")


def _format_ranked_table(table: CorpusTable, ranked: dict[int, Finding]) -> str:
    """Add the findings to `table`, and format its rows in the order of `ranked`, whose keys index them."""
    findings = [ranked[index] for index in range(len(ranked))]
    table.set_column("suggested", [finding.suggested or "" for finding in findings])
    table.set_column("confidence", [f"{finding.confidence:.6g}" for finding in findings])
    table.set_column("problems", [", ".join(finding.problems) for finding in findings])
    table.set_column("note", ["; ".join(filter(None, finding.problems.values())) for finding in findings])
    columns = {name: table.columns.get(name) or table.format_standard_column(name) for name in _COLUMNS}
    columns |= {
        spelling: table.columns[name] for name, spelling in table.header.items() if name not in columns
    }
    return format_rows([list(columns), *([cells[index] for cells in columns.values()] for index in ranked)])
