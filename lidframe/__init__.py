"""Spoken language identification from plugins and recipes.

>>> model = lidframe.load("exp/gsv/model.lid")      # doctest: +SKIP
>>> model.identify("call.wav").language             # doctest: +SKIP

Every public name is listed here, and imported on first use so that `import lidframe` is instant.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0"

# Both libraries read these once, on import. Set here, they precede every plugin, and workers inherit them.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

_PUBLIC = {
    "cache.prepared": ["prepared", "get_prepared_directory"],
    "cache.store": ["clean"],
    "components.base": ["Backend", "Chart", "Compensation", "Component", "Frontend", "Transform"],
    "components.fusion": ["Fusion"],
    "components.options": ["option"],
    "corpus.corpus": ["Corpus"],
    "corpus.folds": ["assign_folds"],
    "corpus.inspection": ["Inspection", "Summary", "check"],
    "corpus.languages": ["find_language", "language_name", "match_language"],
    "corpus.segment": ["Segment"],
    "corpus.utterance": ["TARGET", "Utterance"],
    "curation.auditing": ["audit"],
    "curation.embedding": ["Embedding", "embed"],
    "curation.exporting": ["Export", "export"],
    "curation.findings": ["Audit", "Finding"],
    "diarization.config": ["DiarizationConfig"],
    "identification.enroll": ["enroll"],
    "identification.evaluate": ["evaluate_scores"],
    "identification.identify": ["identify"],
    "engine.graph": ["Stage"],
    "errors": ["AudioError", "LidframeError", "LidframeWarning"],
    "evaluation.metrics": ["evaluate"],
    "evaluation.timelines": ["evaluate_timelines"],
    "experiment.results": ["Results"],
    "experiment.run": ["run"],
    "experiment.sweep": ["sweep"],
    "hookspecs": ["hookimpl"],
    "inference.decision": ["Choices"],
    "inference.enrollment": ["EnrolledLanguage", "Enrollment"],
    "inference.result": ["Identification"],
    "inference.stream": ["Stream"],
    "inference.tokens": ["tokens"],
    "pipeline": ["Pipeline", "load"],
    "runtime.progress": ["Progress"],
    "runtime.requirements": ["fits_in_memory", "require_extra", "require_memory"],
    "runtime.resources": ["get_cpu_count"],
    "runtime.settings": ["configure", "settings"],
    "serve.limits": ["Limits"],
    "serve.server": ["Server", "create_app"],
    "storage.text": ["read_table"],
    "training.context": ["FitContext"],
    "training.sharded": ["Sharded"],
}
MODULE_OF = {name: module for module, names in _PUBLIC.items() for name in names}

if TYPE_CHECKING:
    from lidframe.cache.prepared import get_prepared_directory as get_prepared_directory
    from lidframe.cache.prepared import prepared as prepared
    from lidframe.cache.store import clean as clean
    from lidframe.components.base import Backend as Backend
    from lidframe.components.base import Chart as Chart
    from lidframe.components.base import Compensation as Compensation
    from lidframe.components.base import Component as Component
    from lidframe.components.base import Frontend as Frontend
    from lidframe.components.base import Transform as Transform
    from lidframe.components.fusion import Fusion as Fusion
    from lidframe.components.options import option as option
    from lidframe.corpus.corpus import Corpus as Corpus
    from lidframe.corpus.folds import assign_folds as assign_folds
    from lidframe.corpus.inspection import Inspection as Inspection
    from lidframe.corpus.inspection import Summary as Summary
    from lidframe.corpus.inspection import check as check
    from lidframe.corpus.languages import find_language as find_language
    from lidframe.corpus.languages import language_name as language_name
    from lidframe.corpus.languages import match_language as match_language
    from lidframe.corpus.segment import Segment as Segment
    from lidframe.corpus.utterance import TARGET as TARGET
    from lidframe.corpus.utterance import Utterance as Utterance
    from lidframe.curation.auditing import audit as audit
    from lidframe.curation.embedding import Embedding as Embedding
    from lidframe.curation.embedding import embed as embed
    from lidframe.curation.exporting import Export as Export
    from lidframe.curation.exporting import export as export
    from lidframe.curation.findings import Audit as Audit
    from lidframe.curation.findings import Finding as Finding
    from lidframe.diarization.config import DiarizationConfig as DiarizationConfig
    from lidframe.engine.graph import Stage as Stage
    from lidframe.errors import AudioError as AudioError
    from lidframe.errors import LidframeError as LidframeError
    from lidframe.errors import LidframeWarning as LidframeWarning
    from lidframe.evaluation.metrics import evaluate as evaluate
    from lidframe.evaluation.timelines import evaluate_timelines as evaluate_timelines
    from lidframe.experiment.results import Results as Results
    from lidframe.experiment.run import run as run
    from lidframe.experiment.sweep import sweep as sweep
    from lidframe.hookspecs import hookimpl as hookimpl
    from lidframe.identification.enroll import enroll as enroll
    from lidframe.identification.evaluate import evaluate_scores as evaluate_scores
    from lidframe.identification.identify import identify as identify
    from lidframe.inference.decision import Choices as Choices
    from lidframe.inference.enrollment import EnrolledLanguage as EnrolledLanguage
    from lidframe.inference.enrollment import Enrollment as Enrollment
    from lidframe.inference.result import Identification as Identification
    from lidframe.inference.stream import Stream as Stream
    from lidframe.inference.tokens import tokens as tokens
    from lidframe.pipeline import Pipeline as Pipeline
    from lidframe.pipeline import load as load
    from lidframe.runtime.progress import Progress as Progress
    from lidframe.runtime.requirements import fits_in_memory as fits_in_memory
    from lidframe.runtime.requirements import require_extra as require_extra
    from lidframe.runtime.requirements import require_memory as require_memory
    from lidframe.runtime.resources import get_cpu_count as get_cpu_count
    from lidframe.runtime.settings import configure as configure
    from lidframe.runtime.settings import settings as settings
    from lidframe.serve.limits import Limits as Limits
    from lidframe.serve.server import Server as Server
    from lidframe.serve.server import create_app as create_app
    from lidframe.storage.text import read_table as read_table
    from lidframe.training.context import FitContext as FitContext
    from lidframe.training.sharded import Sharded as Sharded
else:
    __all__ = sorted(MODULE_OF)

    def __getattr__(name: str) -> Any:
        if name == "testing":
            return import_module("lidframe.testing")
        if name not in MODULE_OF:
            raise AttributeError(f"module 'lidframe' has no attribute {name!r}")
        return getattr(import_module(f"lidframe.{MODULE_OF[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
