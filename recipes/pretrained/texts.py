"""From directories of text to the n-gram table of `phone-lm`."""

import re
import sys
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

import lidframe
from lidframe_plugins.backends.phone_lm.backend import build_class_ids, write_table
from lidframe_plugins.backends.phone_lm.ngrams import estimate_table

sys.path.append(str(Path(__file__).parents[1] / "phone-recogniser"))
from g2p import convert_to_phones

#: One class a line. Broad classes hide the differences between notations, and between similar phones.
_PHONE_CLASSES = [
    line.split() for line in Path(__file__).with_name("phone_classes.txt").read_text("utf-8").splitlines()
]
_MIN_PHONE_COUNT = 3000

type Texts = dict[str, list[list[int]]]


def read_texts(directories: Sequence[Path], transcript_tables: Sequence[Path]) -> Texts:
    """Each language's lines as phone classes, from the files LANGUAGE.txt, without the clips' transcripts."""
    transcripts = {
        _normalise_text(row["text"])
        for path in transcript_tables
        for row in lidframe.read_table(path, ["text"]).rows.values()
    }
    class_ids, texts = build_class_ids(_PHONE_CLASSES), defaultdict(list)
    for path in sorted((path for each in directories for path in each.glob("*.txt")), key=lambda p: p.stem):
        for line in path.read_text("utf-8").splitlines():
            if _normalise_text(line) not in transcripts and (phones := convert_to_phones(line, path.stem)):
                texts[path.stem].append([class_ids[phone] for phone in phones if phone in class_ids])
    return {language: lines for language, lines in texts.items() if sum(map(len, lines)) > _MIN_PHONE_COUNT}


def write_ngram_table(path: Path, texts: Texts, languages: Collection[str]) -> None:
    selected = {language: lines for language, lines in texts.items() if language in languages}
    table = estimate_table(list(selected.values()), len(_PHONE_CLASSES))
    write_table(path, table, list(selected), _PHONE_CLASSES)


def _normalise_text(text: str) -> str:
    return re.sub(r"\W", "", text.casefold())
