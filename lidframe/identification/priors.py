"""The text form of language priors, which the command and the server share."""

from lidframe.errors import LidframeError


def parse_priors(text: str | None) -> dict[str, float]:
    """Parse text such as `en=0.7,fr=0.2`."""
    priors: dict[str, float] = {}
    for item in filter(str.strip, (text or "").split(",")):
        language, _, value = map(str.strip, item.partition("="))
        if language in priors:
            raise LidframeError(f"the priors {text!r} name {language} twice. Give each language one value.")
        try:
            priors[language] = float(value)
        except ValueError:
            raise LidframeError(f"the priors are {text!r}; they should be like en=0.7,fr=0.2.") from None
    return priors
