"""Articulatory attributes (Siniscalchi et al., 2009)."""

import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import lidframe

_BUILT_IN_TABLES = {
    "ARPAbet": Path(__file__).with_name("arpabet.tsv"),
    "IPA": Path(__file__).with_name("ipa.tsv"),
}
AttributeTable = dict[str, list[str]]


class Attributes(lidframe.Frontend):
    """Replace each phone by its manner and place of articulation, as parallel streams.

    A phone may be a dict of alternatives and their probabilities; each attribute is then such a dict too.
    """

    takes: ClassVar = "tokens"
    gives: ClassVar = "tokens"
    state_version: ClassVar = 2

    table: Path | None = lidframe.option(
        None, "A table with the column `phone` and one more for each stream. ARPAbet and IPA are built in."
    )

    def prepare(self) -> None:
        """The tables become state, so a saved model doesn't need the file."""
        paths = {"given": self.table} if self.table else _BUILT_IN_TABLES
        self.tables_ = {name: _read_attribute_table(path) for name, path in paths.items()}

    def upgrade_state(self, state: dict[str, Any], version: int) -> dict[str, Any]:
        return {"tables_": {"given": state["attributes_"]}}

    def transform_one(self, x: Sequence[str | dict[str, float]]) -> list[list[Any]]:
        if not hasattr(self, "tables_"):
            self.prepare()
        attributes_by_phone = self._look_up_attributes(
            {phone for token in x for phone in _get_alternatives(token)}
        )
        return [
            attributes_by_phone[token]
            if isinstance(token, str)
            else _sum_attribute_probabilities(token, attributes_by_phone)
            for token in x
        ]

    def _look_up_attributes(self, phones: set[str]) -> AttributeTable:
        """Use the one table that lists the most `phones`: `y` is a glide in ARPAbet and a vowel in IPA."""
        matches_by_table = {
            name: {phone: table.get(phone) or _look_up_spelling_variants(phone, table) for phone in phones}
            for name, table in self.tables_.items()
        }
        name = max(matches_by_table, key=lambda name: sum(map(bool, matches_by_table[name].values())))
        attributes_by_phone = {}
        for phone, attributes in sorted(matches_by_table[name].items()):
            attributes_by_phone[phone] = attributes or (
                _look_up_base_ipa(phone, self.tables_[name]) if name == "IPA" else []
            )
            if not attributes_by_phone[phone]:
                raise lidframe.LidframeError(
                    f"the phone {phone!r} isn't in {self.table or f'the {name} table'}. Set the option "
                    "`table` to a file that lists every phone, with columns phone, manner and place."
                )
        return attributes_by_phone


def _read_attribute_table(path: Path) -> AttributeTable:
    table = lidframe.read_table(path, ["phone"])
    streams = [column for column in table.columns if column not in ("phone", "")]
    attributes_by_phone: AttributeTable = {}
    for line, row in table.rows.items():
        attributes = [row[stream] for stream in streams]
        if not attributes or not all(attributes):
            raise table.build_error(
                line, f"the phone {row['phone']!r} needs an attribute in every other column."
            )
        if attributes_by_phone.setdefault(row["phone"], attributes) != attributes:
            raise table.build_error(line, f"the phone {row['phone']!r} is listed twice, differently.")
    return attributes_by_phone


def _look_up_spelling_variants(phone: str, table: AttributeTable) -> list[str]:
    """Look up `phone`, ignoring case, stress digits and Kaldi's word positions: AH0_B is ah."""
    base_phone = phone[:-2] if phone[-2:] in ("_B", "_I", "_E", "_S") else phone
    for spelling in (base_phone, base_phone.rstrip("012")):
        for candidate in (spelling, spelling.lower(), spelling.upper()):
            if candidate in table:
                return table[candidate]
    return []


def _look_up_base_ipa(phone: str, table: AttributeTable) -> list[str]:
    """Look up `phone` without stress, length, tone or diacritics. A diphthong counts as its first vowel."""
    letters = "".join(
        character if character in table else unicodedata.normalize("NFD", character)[0]
        for character in unicodedata.normalize("NFC", phone.partition("_")[0])
        if unicodedata.category(character) in ("Ll", "Lo")
    )
    if letters and all(table.get(letter, [""])[0] == "vowel" for letter in letters):
        return table[letters[0]]
    return table.get(letters, [])


def _get_alternatives(token: str | dict[str, float]) -> Any:
    return (token,) if isinstance(token, str) else token


def _sum_attribute_probabilities(
    probabilities: dict[str, float], table: AttributeTable
) -> list[dict[str, float]]:
    streams: list[dict[str, float]] = [{} for _ in next(iter(table.values()))]
    for phone, probability in probabilities.items():
        for stream, attribute in zip(streams, table[phone], strict=True):
            stream[attribute] = stream.get(attribute, 0) + probability
    return streams
