"""Language diarization: which language is spoken when. Arrays of speech go in, and segments come out.

    chunking.py     speech to overlapping chunks, and an even sample of them
    decoding.py     chunk scores to a language for each chunk (Viterbi)
    boundaries.py   the time of each language change
    merging.py      merging languages whose scores are too similar
    diarizer.py     LanguageDiarizer, which runs these steps on a recording
    online.py       OnlineDiarizer, which reruns them as a stream grows
    config.py       DiarizationConfig, which has their thresholds
    interfaces.py   what the diarizer asks of a model

Times are speech-only: they count seconds of speech, and skip pauses. Only segments are in recording time.
"""
