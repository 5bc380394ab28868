"""Make the bundled corpus of synthetic speech. Needs espeak-ng (on Debian: apt-get install espeak-ng).

Training and test clips share no voice and no sentence. Run: python recipes/quickstart/synthesise.py
"""

import io
import itertools
import random
import subprocess
from pathlib import Path

import soundfile
import soxr

CORPUS = Path(__file__).with_name("corpus")
RATE = 8000
VOICES = {
    "train": ["m1", "m2", "m3", "m4", "m5", "f1", "f2", "f3", "f4"],
    "test": ["m6", "m7", "f5"],
}
CLIPS_PER_VOICE = {"train": 4, "test": 5}
#: A sentence is a subject, an action and an ending. Of each, the first five train and the last three test.
PHRASES = {
    "en": [
        "The old fisherman|My youngest sister|A tired teacher|Our new neighbour|That quiet boy"
        "|The village baker|Her grandfather|A foreign student",
        "paints a wooden boat|reads the morning paper|carries heavy boxes|looks for the lost keys"
        "|cooks vegetable soup|writes a long letter|repairs the broken window|buys fresh flowers",
        "before the rain begins|near the railway station|with great patience|every Thursday evening"
        "|while the children sleep|behind the white church|without saying a word|after the summer holidays",
    ],
    "es": [
        "El viejo pescador|Mi hermana pequeña|Una maestra cansada|Nuestro nuevo vecino|Aquel niño callado"
        "|El panadero del pueblo|Su abuelo|Un estudiante extranjero",
        "pinta una barca de madera|lee el periódico|lleva cajas pesadas|busca las llaves perdidas"
        "|prepara sopa de verduras|escribe una carta larga|arregla la ventana rota|compra flores frescas",
        "antes de que llueva|cerca de la estación|con mucha paciencia|cada jueves por la tarde"
        "|mientras duermen los niños|detrás de la iglesia blanca|sin decir palabra|después de las vacaciones",
    ],
    "de": [
        "Der alte Fischer|Meine jüngste Schwester|Eine müde Lehrerin|Unser neuer Nachbar|Der stille Junge"
        "|Der Bäcker im Dorf|Ihr Großvater|Ein ausländischer Student",
        "streicht ein hölzernes Boot|liest die Zeitung|trägt schwere Kisten|sucht die verlorenen Schlüssel"
        "|kocht eine Gemüsesuppe|schreibt einen langen Brief|repariert das Fenster|kauft frische Blumen",
        "bevor der Regen beginnt|in der Nähe des Bahnhofs|mit großer Geduld|an jedem Donnerstag"
        "|während die Kinder schlafen|hinter der weißen Kirche|ohne ein Wort zu sagen|nach den Sommerferien",
    ],
}


def synthesise_sentence(sentence: str, voice: str, path: Path, rng: random.Random) -> None:
    speed, pitch = rng.randint(140, 180), rng.randint(35, 65)
    command = ["espeak-ng", "--stdout", "-v", voice, "-s", str(speed), "-p", str(pitch), sentence]
    wav = subprocess.run(command, capture_output=True, check=True).stdout
    samples, rate = soundfile.read(io.BytesIO(wav), dtype="float32")
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, 0.7 * soxr.resample(samples, rate, RATE), RATE, compression_level=0.95)


def main() -> None:
    rng = random.Random(0)
    for split, phrase_range in (("train", slice(5)), ("test", slice(5, None))):
        lines = ["utt\tpath\tlanguage\tspeaker"]
        for language, phrases in PHRASES.items():
            sentences = list(itertools.product(*(slot.split("|")[phrase_range] for slot in phrases)))
            rng.shuffle(sentences)
            for index, voice in enumerate(VOICES[split] * CLIPS_PER_VOICE[split]):
                file = f"{split}/{language}-{index:03d}.ogg"
                synthesise_sentence(
                    " ".join(sentences[index]) + ".", f"{language}+{voice}", CORPUS / file, rng
                )
                lines.append(f"{split}-{language}-{index:03d}\t{file}\t{language}\tespeak-{voice}")
        (CORPUS / f"{split}.tsv").write_text("\n".join(lines) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
