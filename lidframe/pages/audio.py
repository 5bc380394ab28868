"""The audio of a page's players: links in a script beside the page, or MP3 inside it."""

import base64
import io
import json
import os
from functools import cache
from pathlib import Path
from urllib.parse import quote

import soundfile
import xxhash

from lidframe.audio.decode import resample
from lidframe.audio.shards import ShardSample
from lidframe.audio.sources import get_file_path
from lidframe.audio.windows import WINDOW_SECONDS, SpanFailure, Window, read_windows
from lidframe.corpus.utterance import Utterance, group_by_recording

_EMBEDDED_RATE = 16_000


class PathScript:
    """A script beside a page, with the text that names this machine's paths. The page holds only its hashes.

    A page that is sent without the script therefore names no path.
    """

    def __init__(self, page_path: Path) -> None:
        self.path = page_path.with_suffix(".paths.js")
        self.url = quote(os.fsencode(self.path.name))
        self.entries: dict[str, str] = {}

    def add_entry(self, text: str) -> str:
        """Return the key of `text` in the script's global `localPaths`."""
        key = xxhash.xxh3_64_hexdigest(text.encode(errors="surrogatepass"))
        self.entries[key] = text
        return key

    def format_source(self) -> str:
        return f"globalThis.localPaths = {json.dumps(self.entries, indent=0)};\n"


class AudioSources:
    """Collects the audio of a page's players. audio.js looks up each one by its key."""

    def __init__(self, path_script: PathScript, embed: bool) -> None:
        self.path_script, self.embed = path_script, embed
        self._embedded_keys: dict[Utterance, str] = {}
        self._get_directory_url = cache(self._build_directory_url)

    def add_utterance(self, utterance: Utterance, link_only: bool = False) -> str:
        """Return the key of the utterance's audio, or "" if it is neither embedded nor a file to link to."""
        if self.embed and not link_only:
            return self._embedded_keys.setdefault(utterance, f"clip-{len(self._embedded_keys)}")
        if not isinstance(utterance.audio, Path) or utterance.track:  # a browser plays the first track
            return ""
        url = f"{self._get_directory_url(utterance.audio.parent)}/{quote(os.fsencode(utterance.audio.name))}"
        return self.path_script.add_entry(url + _format_fragment(utterance))

    def encode_clips(self) -> dict[str, str]:
        """Return a data URL for the key of each embedded utterance that can be decoded."""
        utterances = sorted(self._embedded_keys, key=_get_shard_position)
        urls: dict[str, str] = {}
        for indices in group_by_recording(utterances):
            group = [utterances[index] for index in indices]
            spans = [u.span._replace(limit=min(u.limit or WINDOW_SECONDS, WINDOW_SECONDS)) for u in group]
            for window in read_windows(group[0].audio, spans) if group[0].audio else ():
                key = self._embedded_keys[group[window.span_index]]
                if key not in urls and not isinstance(window, SpanFailure):
                    urls[key] = _encode_data_url(window)
        return urls

    def _build_directory_url(self, path: Path) -> str:
        try:
            relative_path = os.path.relpath(path.resolve(), self.path_script.path.parent.resolve())
        except ValueError:  # on another drive
            return path.resolve().as_uri()
        return quote(os.fsencode(Path(relative_path).as_posix()))


def describe_location(utterance: Utterance) -> str:
    """The name of the utterance's file, without its directory, and the part of it that is used."""
    if utterance.audio is None:
        return ""
    path = get_file_path(utterance.audio)
    parts = [utterance.location.removeprefix(f"{path.parent}{os.sep}" if path else "")]
    if utterance.end:
        parts.append(f"{utterance.start:.10g} to {utterance.end:.10g} s")
    elif utterance.start:
        parts.append(f"from {utterance.start:.10g} s")
    indices = {"channel": utterance.channel, "track": utterance.track}
    return ", ".join(parts + [f"{name} {index}" for name, index in indices.items() if index is not None])


def _get_shard_position(utterance: Utterance) -> tuple[Path, int]:
    """A compressed shard is read in one pass only in this order."""
    sample = utterance.audio
    return (sample.path, sample.row or 0) if isinstance(sample, ShardSample) else (Path(), 0)


def _format_fragment(utterance: Utterance) -> str:
    ends = [end for end in (utterance.end, utterance.limit and utterance.start + utterance.limit) if end]
    times = ",".join(f"{time:.3f}" for time in [utterance.start, *sorted(ends)[:1]])
    return f"#t={times}" if utterance.start or ends else ""


def _encode_data_url(window: Window) -> str:
    """Encode as MP3, which every browser plays."""
    samples = resample(window.samples, window.rate, _EMBEDDED_RATE).clip(-1, 1)
    soundfile.write(file := io.BytesIO(), samples, _EMBEDDED_RATE, format="MP3")
    return f"data:audio/mpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
