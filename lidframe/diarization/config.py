"""Every threshold of language diarization. A recipe may set them, and a model file saves them."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Literal, Self

from lidframe.components.options import option, validate_options
from lidframe.errors import LidframeError


@dataclass(frozen=True, kw_only=True)
class DiarizationConfig:
    """Durations are seconds of speech, unless they say otherwise. Penalties and margins are in nats."""

    strategy: Literal["exhaustive", "sampled"] = option(
        "exhaustive",
        "`exhaustive` scores all the speech. `sampled`, for slow encoders, scores evenly spread chunks of a "
        "long recording, up to the budget.",
    )

    # Chunking and sampling
    chunk_seconds: float = option(3.0, "The length of a chunk.", gt=0)
    hop_seconds: float = option(1.5, "The distance between the starts of adjacent chunks.", gt=0)
    min_tail_seconds: float = option(0.25, "Less speech than this after the last chunk gets no chunk.", ge=0)
    max_speech_seconds: float = option(180.0, "The default `budget` of one recording.", gt=0)
    max_pass_seconds: float = option(15.0, "The longest input that `sampled` gives to the encoder.", gt=0)
    max_concatenated_chunks: int = option(8, "The chunks that are concatenated to rescore a language.", ge=2)
    max_overhang_seconds: float = option(
        0.5, "How far a concatenated chunk may extend into another language's segment.", ge=0
    )
    first_pass_fraction: float = option(1 / 3, "The fraction of the budget in the first pass.", gt=0, le=1)
    min_exhaustive_budget_seconds: float = option(
        45.0, "`exhaustive` sizes its first pass from the speech's duration, or from this if greater.", gt=0
    )
    disagreement_margin: float = option(
        2.0, "`sampled` runs a second pass if a chunk prefers another language by this margin.", ge=0
    )
    screening_margin: float = option(
        1.0, "As that, for intervals that an early exit scores from a short recording's one pass.", ge=0
    )
    rescoring_margin: float = option(
        4.0, "A language isn't rescored if its chunks' mean scores give it these log odds.", ge=0
    )
    recent_language_bonus: float = option(
        2.5, "Added at an early exit to the two languages that last won a chunk by that margin.", ge=0
    )

    # Minimum durations
    min_timeline_seconds: float = option(4.5, "The least speech that is diarized for a timeline.", ge=0)
    min_sampled_seconds: float = option(7.0, "The least speech that `sampled` diarizes otherwise.", ge=0)
    min_exhaustive_seconds: float = option(
        15.0, "The least speech that `exhaustive` diarizes otherwise.", ge=0
    )
    max_pause_seconds: float = option(2.0, "A longer pause ends a segment.", gt=0)

    # Viterbi decoding
    max_chunk_penalty: float = option(8.0, "The most that one chunk counts against a language.", gt=0)
    transition_penalty: float = option(2.0, "The cost of a language change between adjacent chunks.", ge=0)
    entry_penalty: float = option(0.5, "The margin that a language needs to appear in the path.", ge=0)
    entry_penalty_per_doubling: float = option(0.5, "Its increase each time the chunk count doubles.", ge=0)

    # Merging languages that can't be told apart
    merge_min_contrast: float = option(
        0.2, "A language's least margin over another, as a fraction of its margin over the median.", ge=0
    )
    merge_min_margin: float = option(2.0, "A language's least margin over another, at any duration.", ge=0)
    merge_gain_per_doubling: float = option(
        1.7, "Its least margin summed over its chunks, for each doubling of the chunk count.", ge=0
    )
    merge_max_chunk_count: int = option(60, "The chunk count at which that threshold stops rising.", ge=1)

    # Boundary refinement
    boundary_context_chunks: int = option(4, "The chunks on each side of a boundary that locate it.", ge=1)
    boundary_margin_weight: float = option(0.55, "The weight of those chunks' score margins.", ge=0)
    boundary_max_margin: float = option(4.0, "The most that one chunk's margin counts.", gt=0)
    boundary_pause_weight: float = option(2.0, "The weight of a pause's log duration.", ge=0)
    boundary_pause_seconds: float = option(0.2, "The unit of that duration.", gt=0)
    pause_depth: float = option(6.0, "How far a pause's log energy lies below that of loud frames.", ge=0)
    pause_noise_fraction: float = option(
        0.2, "In noise, the pause threshold's position between the quietest and the loud frames.", ge=0, le=1
    )
    speaker_guard_seconds: float = option(
        1.0, "The speech on each side of a boundary that the two speaker models leave out.", ge=0
    )
    speaker_min_contrast: float = option(
        0.1, "The contrast, from 0 to 1, that two intervals of one speaker reach.", ge=0, le=1
    )

    # Streams
    stream_step_seconds: float = option(0.5, "The seconds of audio between updates.", ge=0.01)
    stream_context_seconds: float = option(5.0, "The seconds of audio that speech detection sees.", gt=0)
    stream_horizon_seconds: float = option(
        30.0, "The latest speech that stays open to relabelling: between this and twice this.", gt=0
    )
    stream_onset_steps: int = option(3, "The consecutive updates with speech that end a long pause.", ge=1)
    stream_first_result_seconds: float = option(1.0, "The speech that the first result needs.", gt=0)
    stream_flush_pause_seconds: float = option(
        0.1, "After a pause this long, the speech since the last chunk is scored at once.", ge=0
    )
    stream_current_chunks: int = option(6, "The latest chunks that decide `Stream.now`.", ge=1)
    stream_transition_penalty: float = option(2.0, "The cost of a change of `Stream.now`.", ge=0)

    def __post_init__(self) -> None:
        for name, value in validate_options(type(self), vars(self)).items():
            object.__setattr__(self, name, value)
        for shorter, longer in [
            ("hop_seconds", "chunk_seconds"),
            ("stream_step_seconds", "stream_context_seconds"),
            ("stream_step_seconds", "max_pause_seconds"),
            ("chunk_seconds", "stream_horizon_seconds"),
        ]:
            if getattr(self, shorter) > getattr(self, longer):
                raise LidframeError(
                    f"{shorter} is {getattr(self, shorter):g}; it should not exceed {longer}, which is "
                    f"{getattr(self, longer):g}."
                )

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        """Build it from a recipe's `[diarization]` table, or from what `as_dict` returned."""
        return cls(**validate_options(cls, values))

    def as_dict(self) -> dict[str, Any]:
        """Every field, as JSON values."""
        return asdict(self)
