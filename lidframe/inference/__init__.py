"""From a recording or a stream to its result.

    decode → detect speech → score intervals → diarize → decide → Identification

    identifier.py   Identifier and Session, which run these steps. Start here.
    inputs.py       inputs, tracks and channels
    channels.py     a Session for each channel with speech of its own, and their combined result
    scoring.py      speech detection, and audio to backend scores
    decision.py     candidate languages, priors and open-set rejection
    tags.py         whether a track's language tag contradicts its speech
    result.py       Identification
    stream.py       a Session that is fed live audio
    tokens.py       the phones that a recipe recognises

The diarizer and its thresholds are in `lidframe.diarization`.
"""
