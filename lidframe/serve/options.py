"""The options in each endpoint's query. They are `identify`'s, by the same names."""

from collections import defaultdict
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from starlette.datastructures import QueryParams

from lidframe.errors import LidframeError, build_unknown_name_error
from lidframe.identification.priors import parse_priors
from lidframe.inference.decision import Choices


class Options(BaseModel):
    """How to decide. A misspelt option is refused, since ignoring it would change the answer."""

    model_config = ConfigDict(extra="forbid")

    languages: str = Field("", description="Only these, by code or name: `en,fr`.")
    priors: str = Field("", description="`en=0.7,fr=0.2`. Languages left out share the rest.")
    min_confidence: float | None = Field(None, ge=0, le=1, description="Below this, answer `unsure`.")
    open_set: float | None = Field(
        None, ge=0, le=1, description="Answer `unknown`, wrongly for this share of known speech."
    )

    @classmethod
    def parse_query(cls, query: QueryParams) -> Self:
        """Names may have hyphens, as on the command line. Repeats make a list."""
        values_by_name = defaultdict(list)
        for name, value in query.multi_items():
            values_by_name[name.replace("-", "_")].append(value)
        try:
            return cls.model_validate({name: ",".join(values) for name, values in values_by_name.items()})
        except ValidationError as error:
            detail = error.errors()[0]
            name = str(detail["loc"][0])
            if name not in cls.model_fields:
                raise build_unknown_name_error("option", name, cls.model_fields) from None
            raise LidframeError(f"the option {name}: {detail['msg']}.") from None

    def get_choices(self) -> Choices:
        """Those that were given, as keywords for `Pipeline.identify`."""
        choices: Any = self.model_dump(include=set(Choices.__annotations__), exclude_defaults=True)
        if self.languages:
            choices["languages"] = [name.strip() for name in self.languages.split(",") if name.strip()]
        if self.priors:
            choices["priors"] = parse_priors(self.priors)
        return choices


class StreamOptions(Options):
    sample_rate: int
    encoding: Literal["s16le", "mulaw", "alaw"] = "s16le"
    top: int | None = Field(None, ge=1)


class IdentifyOptions(Options):
    top: int | None = Field(None, ge=1, description="The number of probabilities to return.")
    timeline: bool = Field(False, description="Add `segments`: which language is spoken when.")
    channel: str | None = Field(
        None,
        pattern="^(mix|each|[0-9]{1,4})$",
        description="Counted from 0. By default, those that hold speech.",
    )
    track: str | None = Field(None, pattern="^(each|[0-9]{1,4})$", description="Counted from 0.")
    budget: float | None = Field(
        None, gt=0, description="The seconds of speech sampled from a long recording; `inf` for all."
    )


class DetectOptions(Options):
    """Existing clients send others too, such as `video_file`."""

    model_config = ConfigDict(extra="ignore")

    encode: bool = Field(True, description="If false, the file is bare 16-bit mono samples at 16 kHz.")
