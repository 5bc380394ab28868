"""List Asterisk's recorded prompts, which have one speaker per language, as a corpus."""

import argparse
from pathlib import Path

import soundfile
from lidframe_recipes.sampling import run_script

from lidframe import Corpus, LidframeError, Utterance

MIN_SECONDS = 2
NON_SPEECH_WORDS = ("silence", "tone", "beep", "monkeys")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="the table to write")
    parser.add_argument("--sounds", type=Path, default=Path("/usr/share/asterisk/sounds"))
    arguments = parser.parse_args()

    utterances = []
    for voice_directory in sorted(arguments.sounds.glob("??_??_?_*")):  # such as en_US_f_Allison
        language, *_, speaker = voice_directory.name.split("_")
        for path in sorted(voice_directory.glob("*.wav")):
            is_speech = not any(word in path.stem for word in NON_SPEECH_WORDS)
            if is_speech and soundfile.info(path).duration >= MIN_SECONDS:
                utterances.append(
                    Utterance(f"{voice_directory.name}/{path.stem}", language, speaker, audio=path)
                )
    corpus = Corpus(utterances)
    if len(corpus.languages) < 2:
        raise LidframeError(
            f"{arguments.sounds} has prompts in fewer than two languages. On Debian: "
            "sudo apt-get install asterisk-core-sounds-{en,es,fr,it,ru}-wav"
        )
    corpus.write(arguments.output)


if __name__ == "__main__":
    run_script(main)
