"""Front ends: audio to frames, tokens or one vector per utterance."""
