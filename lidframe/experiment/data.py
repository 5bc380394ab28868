"""An experiment's data, read and validated before any audio is decoded."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lidframe.corpus.corpus import Corpus, CorpusPath, read_corpus
from lidframe.corpus.leakage import find_leakage
from lidframe.corpus.utterance import TARGET
from lidframe.corpus.validation import require_files, require_labelled, require_trainable
from lidframe.engine.recipe import Recipe
from lidframe.errors import LidframeError, build_unknown_name_error, format_list

Data = Corpus | CorpusPath


@dataclass(frozen=True)
class Splits:
    train: Corpus
    dev: Corpus | None
    tests: list[Corpus]

    @classmethod
    def read(
        cls,
        recipe: Recipe,
        train: Data | None,
        dev: Data | None,
        test: Data | Sequence[Data],
        **options: bool,
    ) -> Splits:
        """Without `train`, the data are the recipe's own. `options` are those of `Corpus.read`."""
        tests: list[Any] = [test] if isinstance(test, Corpus | str | os.PathLike) else list(test)
        if train is None:
            train, tests = recipe.train, tests or ([recipe.test] if recipe.test else [])
        if train is None:
            raise LidframeError(f"{recipe.path.stem} needs training data. Pass --train DATA.")

        def read(data: Data) -> Corpus:
            return read_corpus(data, **options)

        return cls(read(train), None if dev is None else read(dev), list(map(read, tests)))

    @property
    def corpora(self) -> list[Corpus]:
        return [self.train, *([self.dev] if self.dev else []), *self.tests]

    def select_languages(
        self, languages: Sequence[str] | None, target_domain: str, is_open_set: bool
    ) -> Splits:
        """Restrict to `languages`, mark the target domain, and validate. Open-set tests stay whole."""
        domains = {u.domain for u in self.train} - {""}
        if target_domain != TARGET and target_domain.casefold() not in map(str.casefold, domains):
            raise build_unknown_name_error("domain", target_domain, sorted(domains))
        train = (self.train.with_languages(languages) if languages else self.train).with_target(target_domain)
        require_trainable(train)
        require_files(train)

        def select_held_out(corpus: Corpus, allows_unknown: bool) -> Corpus:
            corpus = corpus.with_target(target_domain)
            if languages and not allows_unknown:
                corpus = corpus.filter_utterances(lambda u: u.language in train.languages or not u.language)
            require_labelled(corpus, None if allows_unknown else train.languages)
            require_files(corpus)
            return corpus

        dev = None if self.dev is None else select_held_out(self.dev, False)
        tests = [select_held_out(test, is_open_set) for test in self.tests]
        names = [test.name for test in tests]
        if len({name.casefold() for name in names}) < len(names):
            raise LidframeError(
                f"results are keyed by test set name, but these repeat: {format_list(names)}. Rename one."
            )
        return Splits(train, dev, tests)

    def describe_test_leakage(self) -> list[str]:
        """What each test set shares with `train` or `dev`. `Training` compares those two."""
        pairs = ((corpus, test) for test in self.tests for corpus in (self.train, self.dev) if corpus)
        return [message for pair in pairs for message in find_leakage(*pair).format_warnings()]

    def describe_missing_target(self) -> list[str]:
        domains = sorted({u.domain for u in self.train} - {""})
        message = f"None of the domains {format_list(domains)} is the target. Name it with --target-domain."
        return [message] if len(domains) > 1 and TARGET not in domains else []
