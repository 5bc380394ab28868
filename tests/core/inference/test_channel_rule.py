"""The default rule for channels, from decoding to the result, in every command that reads audio."""

import numpy as np
import pytest
import soundfile
from layouts import (
    ENGLISH,
    GERMAN,
    RATE,
    SILENCE,
    SPANISH,
    add_reverberation,
    delay_samples,
    encode_tracks,
    generate_bass,
    generate_music,
    generate_noise,
    set_level,
)
from tones import SAMPLED, measure_encoding, synthesize_turns

import lidframe
from lidframe.audio.channels import ChannelSelector
from lidframe.audio.decode import decode
from lidframe.audio.sources import Samples
from lidframe.audio.windows import Span, read_multichannel_windows
from lidframe.cli.identify import format_text
from lidframe.inference.channels import combine_results
from lidframe.inference.identifier import Identifier

#: The two sides of a call: German, then Spanish.
CALLER, CALLEE = np.r_[GERMAN, SILENCE], np.r_[SILENCE, SPANISH]
#: 5.1, with German dialogue under louder effects, and English and Spanish where dialogue doesn't belong.
FILM = [generate_music(3, 0), generate_music(3, 1), GERMAN, ENGLISH, set_level(SPANISH, 6), generate_noise(9)]


def identify_channels(model, channels, **options):
    return model.identify(np.column_stack(channels), RATE, **options)


def get_channel_languages(result):
    return {channel: [*shares] for channel, shares in result.channel_shares.items()}


def add_crosstalk(level_db, transform=lambda samples: samples):
    gain = 10 ** (level_db / 20)
    noises = [generate_noise(-40, seed, CALLER.size) for seed in range(2)]
    return [CALLER + gain * transform(CALLEE) + noises[0], CALLEE + gain * transform(CALLER) + noises[1]]


ORDINARY_STEREO = {
    "identical": [GERMAN, GERMAN],
    "inverted": [GERMAN + generate_noise(-20), generate_noise(-20, 1) - GERMAN],
    "panned": [GERMAN, 0.6 * GERMAN],
    "spaced microphones": [GERMAN, delay_samples(GERMAN, 0.002)],
    "reverberant": [add_reverberation(GERMAN, 0), add_reverberation(GERMAN, 1)],
    "wide music": [GERMAN + generate_music(-3, 0), GERMAN + generate_music(-3, 1)],
}


@pytest.mark.parametrize("name", ORDINARY_STEREO)
def test_ordinary_stereo_is_mixed(model, name):
    result = identify_channels(model, ORDINARY_STEREO[name], timeline=True)
    expected = identify_channels(model, ORDINARY_STEREO[name], timeline=True, channel="mix")
    assert result.probabilities == pytest.approx(expected.probabilities, abs=1e-6)
    assert result.language and result.segments == expected.segments and not result.channel_shares


@pytest.mark.parametrize("name", [name for name in ORDINARY_STEREO if name != "wide music"])
def test_ordinary_stereo_needs_no_speech_detection(name):
    selector = ChannelSelector(lambda *_: pytest.fail("the detector was called"))
    (signal,) = selector.select_signals([np.column_stack(ORDINARY_STEREO[name])], RATE)
    assert signal.channel is None


@pytest.mark.parametrize("noise_db", [0, 3, 10])
def test_inverted_speech_does_not_cancel_in_noise(noise_db):
    channels = [generate_noise(noise_db, 0) + GERMAN, generate_noise(noise_db, 1) - GERMAN]
    signal, *_ = ChannelSelector(lambda *_: np.array([[0, 7]])).select_signals(
        [np.column_stack(channels)], RATE
    )
    assert signal.samples @ GERMAN / (GERMAN @ GERMAN) == pytest.approx(1, abs=0.1)


def test_polarity_may_change_within_a_window():
    (signal,) = ChannelSelector().select_signals([np.c_[GERMAN, GERMAN], np.c_[SPANISH, -SPANISH]], RATE)
    np.testing.assert_array_equal(signal.samples, np.r_[GERMAN, SPANISH])


def test_ordinary_stereo_is_encoded_as_much_as_mono():
    mono = synthesize_turns(("fr", 40), (None, 5), ("de", 30))
    assert measure_encoding(identify_channels, SAMPLED, [mono, mono]) == measure_encoding(
        SAMPLED.identify, mono, RATE
    )


@pytest.mark.parametrize(
    "other",
    [SILENCE, generate_noise(-60), generate_noise(18), generate_music(18, 0), generate_bass(25)],
    ids=["silence", "dither", "noise", "music", "hum"],
)
@pytest.mark.parametrize(("channel", "channel_count"), [(0, 2), (1, 2), (2, 3), (3, 8)])
def test_channel_without_speech_is_left_out(model, other, channel, channel_count):
    result = identify_channels(
        model, [SPANISH if index == channel else other for index in range(channel_count)]
    )
    assert result.channel_shares == {channel: {"es": 1}}
    assert result.probabilities == pytest.approx(model.identify(SPANISH, RATE).probabilities)


@pytest.mark.parametrize(
    "copy",
    [0.1 * SPANISH, -0.1 * delay_samples(SPANISH, 0.2), SPANISH + generate_noise(6)],
    ids=["crosstalk", "echo", "noisy"],
)
def test_best_copy_of_the_speech_is_read(model, copy):
    assert identify_channels(model, [copy, SPANISH]).channel_shares == {1: {"es": 1}}


@pytest.mark.parametrize(
    "channels",
    [
        [GERMAN, SPANISH],
        [GERMAN, 0.03 * SPANISH],
        [GERMAN + 0.1 * SPANISH, SPANISH - 0.1 * GERMAN],
        [GERMAN + generate_music(-15, 0), SPANISH + generate_music(-15, 0)],
        [GERMAN, SPANISH, GERMAN, SPANISH],
    ],
    ids=["equal", "one quiet", "crosstalk", "shared music", "two copies"],
)
def test_dual_mono_gives_each_language_its_share(model, channels):
    result = identify_channels(model, channels)
    assert get_channel_languages(result) == {0: ["de"], 1: ["es"]}
    assert result.shares == pytest.approx({"de": 0.5, "es": 0.5}, abs=0.06)
    assert result.seconds == 7 and result.channel is None


def test_loud_jingle_on_both_channels_does_not_hide_dual_mono(model):
    jingle = generate_music(12, 0)
    result = identify_channels(model, [np.r_[jingle, GERMAN], np.r_[jingle, SPANISH]])
    assert get_channel_languages(result) == {0: ["de"], 1: ["es"]}


CALLS = {
    "isolated": [CALLER, CALLEE],
    "crosstalk": add_crosstalk(-12),
    "inverted": add_crosstalk(-20, np.negative),
    "echo": add_crosstalk(-18, lambda samples: delay_samples(samples, 0.25)),
    "quiet side": [CALLER, 0.1 * CALLEE + 0.07 * CALLER],
}


@pytest.mark.parametrize("name", CALLS)
def test_timeline_of_a_call_names_each_channel_and_omits_crosstalk(model, name):
    result = identify_channels(model, CALLS[name], timeline=True)
    assert [(s.channel, s.language) for s in result.segments] == [(0, "de"), (1, "es")]
    np.testing.assert_allclose([[s.start, s.end] for s in result.segments], [[0, 7], [7, 14]], atol=0.6)
    assert [lidframe.Segment(**segment) for segment in result.as_dict()["segments"]] == result.segments


@pytest.mark.parametrize("name", ["isolated", "crosstalk"])
def test_stream_follows_both_sides_of_a_call(model, name):
    stream, now = model.stream(RATE), []
    for second in np.column_stack(CALLS[name]).reshape(-1, RATE, 2):
        stream.feed(second)
        now.append(stream.now)
    result = stream.result()
    assert (now[5], now[13]) == ("de", "es")
    assert get_channel_languages(result) == {0: ["de"], 1: ["es"]}
    assert [(s.channel, s.language) for s in result.segments] == [(0, "de"), (1, "es")]
    assert result.speech_seconds == pytest.approx(14, abs=1.2) and stream.result() == result


def test_stream_of_identical_channels_equals_mono_even_if_their_count_changes():
    mono, stereo = SAMPLED.stream(RATE), SAMPLED.stream(RATE)
    for index, chunk in enumerate(np.split(synthesize_turns((None, 2), ("fr", 6), ("de", 6)), 7)):
        mono.feed(chunk)
        stereo.feed(np.c_[chunk, chunk] if index % 3 else chunk)
    assert stereo.result() == mono.result()


def test_channels_may_change_between_windows_and_utterances():
    left = synthesize_turns(("en", 30), ("fr", 30), (None, 30))
    right = synthesize_turns(("en", 30), ("de", 30), ("de", 30))
    recording = Samples(np.c_[left, right], RATE)
    utterances = [
        lidframe.Utterance("a", audio=recording),
        lidframe.Utterance("b", audio=recording, start=35, end=55),
    ]
    whole, part = SAMPLED.identify_many(utterances, timeline=True)
    assert [(s.start, s.end, s.language, s.channel) for s in whole.segments] == [
        (0, 30, "en", None),
        (30, 60, "fr", 0),
        (30, 90, "de", 1),
    ]
    assert whole.shares == pytest.approx({"de": 0.5, "en": 0.25, "fr": 0.25})
    assert (part.channel_shares, part.seconds) == ({0: {"fr": 0.5}, 1: {"de": 0.5}}, 20)


@pytest.mark.parametrize(
    ("seconds", "probabilities", "expected"),
    [
        (20, {"fr": 0.98, "de": 0.02}, "fr"),
        (20, {"fr": 0.7, "de": 0.3}, "de"),
        (4, {"fr": 0.95, "de": 0.05}, "de"),
        (4, {"fr": 0.999, "de": 0.001}, "fr"),
        (1, {"fr": 0.999, "de": 0.001}, "de"),
    ],
)
def test_second_language_needs_more_evidence_the_less_speech_it_has(seconds, probabilities, expected):
    results = {
        0: lidframe.Identification("de", {"de": 0.9999, "fr": 0.0001}, None, 20, shares={"de": 1}),
        1: lidframe.Identification("fr", probabilities, None, seconds, shares={"fr": 1}),
    }
    result = combine_results(results, Identifier(SAMPLED.scorer, languages=["de", "fr"]))
    assert result.channel_shares[1] == pytest.approx({expected: seconds / (20 + seconds)})


def test_mix_is_the_mean_of_all_channels(model, tmp_path):
    path = encode_tracks(tmp_path / "film.wav", [FILM], layout="5.1")
    expected = model.identify(soundfile.read(path)[0].mean(axis=1), RATE)
    (tmp_path / "corpus.tsv").write_text("path\tlanguage\tchannel\nfilm.wav\tde\tmix\n", encoding="utf-8")
    for result in (model.identify(path, channel="mix"), *lidframe.identify(tmp_path / "corpus.tsv", model)):
        assert result.probabilities == pytest.approx(expected.probabilities, abs=1e-4)
        assert (result.channel, result.channel_shares) == (None, {})


@pytest.mark.parametrize(
    ("name", "codec", "layout", "order", "rate"),
    [
        ("a.wav", "pcm_s16le", "5.1", range(6), RATE),
        ("a.flac", "flac", "7.1", [*range(6), 4, 5], RATE),
        ("a.flac", "flac", "5.0", [0, 1, 2, 4, 5], RATE),
        ("a.opus", "libopus", "5.1", range(6), RATE),
        ("a.ac3", "ac3", "5.1(side)", range(6), 32000),
        ("a.mov", "pcm_s16be", "FC+FL+FR+SL+SR+LFE", [2, 0, 1, 4, 5, 3], RATE),
    ],
)
def test_centre_is_channel_two_and_has_the_dialogue(model, tmp_path, name, codec, layout, order, rate):
    path = encode_tracks(tmp_path / name, [[FILM[index] for index in order]], codec, layout, rate)
    result = model.identify(path)
    assert result.channel_shares == {2: {"de": 1}}
    assert result.probabilities == pytest.approx(model.identify(path, channel=2).probabilities)


def test_vorbis_order_becomes_that_of_wav(tmp_path):
    time = np.arange(RATE) / RATE
    # The Vorbis specification's order for 5.1 is FL, FC, FR, BL, BR, LFE.
    tones = np.sin(2 * np.pi * np.outer(time, [200, 600, 400, 800, 1000, 50])) / 4
    soundfile.write(tmp_path / "a.ogg", tones, RATE)
    samples = np.concatenate([block.samples for block in decode(tmp_path / "a.ogg")])
    assert np.abs(np.fft.rfft(samples, RATE, axis=0)).argmax(axis=0).tolist() == [
        200,
        400,
        600,
        50,
        800,
        1000,
    ]


@pytest.mark.parametrize(
    ("lfe", "expected"),
    [(generate_bass(18), {2: ["de"]}), (SILENCE, {2: ["de"]}), (ENGLISH, {2: ["de"], 3: ["en"], 4: ["es"]})],
    ids=["bass", "silence", "speech"],
)
def test_six_channels_without_a_layout_are_surround_only_with_an_lfe(model, lfe, expected):
    assert get_channel_languages(identify_channels(model, [*FILM[:3], lfe, *FILM[4:]])) == expected


@pytest.mark.parametrize("centre", [SILENCE, generate_music(6, 0)], ids=["silence", "music"])
def test_front_pair_is_read_if_the_centre_has_no_speech_but_lfe_never_is(model, tmp_path, centre):
    channels = [SPANISH, SPANISH, centre, ENGLISH, 0.1 * SPANISH, generate_noise(9)]
    assert model.identify(encode_tracks(tmp_path / "a.wav", [channels], layout="5.1")).channel_shares == {
        0: {"es": 1}
    }
    channels = [SILENCE, SILENCE, centre, ENGLISH, SILENCE, SILENCE]
    assert model.identify(encode_tracks(tmp_path / "b.wav", [channels], layout="5.1")).reason == "no speech"


def test_song_between_dialogues_is_ignored_but_a_stereo_programme_is_read():
    selector, layout = ChannelSelector(), ("FL", "FR", "FC", "LFE", "BL", "BR")
    windows = [
        [front, front, centre, *[SILENCE] * 3]
        for front, centre in [(SILENCE, GERMAN), (ENGLISH, generate_noise(-20)), (ENGLISH, SILENCE)]
    ]
    signals = [selector.select_signals([np.column_stack(window)], RATE, layout) for window in windows]
    assert [signal.channel for (signal,) in signals] == [2, 2, 0]


@pytest.mark.parametrize("size", [1, 2, 300, 600])
@pytest.mark.parametrize("channel_count", [2, 6])
def test_a_few_samples_have_no_speech(model, size, channel_count):
    samples = generate_noise(0, size=size * channel_count).reshape(size, channel_count)
    assert model.identify(lidframe.Utterance("a", audio=Samples(samples, RATE))).reason == "no speech"


def test_window_of_many_channels_has_bounded_size():
    samples = np.broadcast_to(np.float32(0), (20 * 48000, 64))
    windows = list(read_multichannel_windows(Samples(samples, 48000), [Span()]))
    assert [sum(map(len, window.blocks)) / 48000 for window in windows] == [7.5, 6.25, 6.25]


def test_embed_reads_the_channel_with_speech(model):
    recordings = [np.c_[generate_music(18, 0), SPANISH], SPANISH]
    stereo, mono = lidframe.embed(lidframe.Corpus.from_lists(recordings, sample_rate=RATE), model).vectors
    np.testing.assert_allclose(stereo, mono, atol=1e-5)


@pytest.mark.parametrize("timeline", [False, True])
def test_table_and_export_keep_each_language_on_its_channel(model, tmp_path, timeline):
    soundfile.write(path := tmp_path / "dual.wav", np.c_[GERMAN, SPANISH], RATE)
    for _ in range(2):  # the second run reads the table
        (result,) = lidframe.identify(path, model, timeline=timeline, output=tmp_path / "table.tsv")
        assert get_channel_languages(result) == {0: ["de"], 1: ["es"]}
        assert "channels: 0 de, 1 es" in format_text(result)
    lidframe.export(tmp_path / "table.tsv", "clips", tmp_path / "clips")
    for language in ("de", "es"):
        (clip,) = (tmp_path / "clips" / language).iterdir()
        assert model.identify(clip).probabilities[language] > 0.9
    (rttm,) = lidframe.export(tmp_path / "table.tsv", "rttm", tmp_path / "rttm").files
    assert sorted(line.split()[2::5] for line in rttm.read_text().splitlines()) == [["1", "de"], ["2", "es"]]


def test_rttm_has_each_segment_on_its_channel(model, tmp_path):
    soundfile.write(tmp_path / "call.wav", np.c_[CALLER, CALLEE], RATE)
    lidframe.identify(tmp_path / "call.wav", model, rttm=(rttm := tmp_path / "call.rttm"))
    assert [line.split()[2::5] for line in rttm.read_text().splitlines()] == [["1", "de"], ["2", "es"]]
