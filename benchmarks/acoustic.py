"""Speed of the acoustic front ends, from audio to supervectors and i-vectors."""

from collections.abc import Iterator
from functools import partial

import kaldi
import numpy as np
import python_speech_features
import soundfile
from sklearn.mixture import GaussianMixture
from timing import Timing, time_best, time_once
from workload import RATE, Workload, load_samples

import lidframe
from lidframe_plugins import Augment, Cmvn, GmmSupervector, Ivector, Mfcc, Rasta, Sdc, Vad
from lidframe_plugins.frontends.gmm.mixture import Gmm

ACCUMULATE_STATISTICS = "gmm-global-acc-stats ubm ark:frames statistics"


def get_gmm(frontend: GmmSupervector | Ivector) -> Gmm:
    return Gmm(frontend.weights_, frontend.means_, frontend.variances_)


def time_features(workload: Workload) -> Iterator[Timing]:
    count, seconds = workload.select_size((20, 5), (120, 30))
    size, table = f"{count} x {seconds} s", workload.write_corpus("audio", count, seconds)
    corpus = lidframe.Corpus.read(table)
    peer = partial(python_speech_features.mfcc, samplerate=RATE, nfilt=24, nfft=256)
    seconds_taken = time_best(
        lambda: [Mfcc().transform_one(load_samples(utterance, RATE)) for utterance in corpus]
    )
    peer_seconds = time_best(
        lambda: [peer(soundfile.read(utterance.audio, dtype="int16")[0]) for utterance in corpus]
    )
    yield Timing("mfcc, with reading", size, seconds_taken, "python_speech_features", peer_seconds)
    audio = [load_samples(utterance, RATE) for utterance in corpus]
    kaldi_commands = {"sdc": "add-deltas-sdc", "cmvn": "apply-cmvn-sliding --center=true --norm-vars=true"}
    if kaldi.INSTALLED:
        kaldi.write_corpus(table)
        peer_seconds = time_best(
            kaldi.run_script, f"{kaldi.MFCC} scp:wav.scp ark:cepstra", workload.directory
        )
        yield Timing("mfcc, with reading", size, seconds_taken, "Kaldi", peer_seconds)
    frames = [x[:, :7] for x in Mfcc().transform(audio)]
    for name, component in {"rasta": Rasta(), "sdc": Sdc(), "cmvn": Cmvn()}.items():
        timing = name, size, time_best(component.transform, frames)
        if kaldi.INSTALLED and name in kaldi_commands:
            kaldi.write_frames(frames, workload.directory)
            yield Timing(
                *timing,
                "Kaldi",
                time_best(
                    kaldi.run_script, f"{kaldi_commands[name]} ark:frames ark:/dev/null", workload.directory
                ),
            )
        else:
            yield Timing(*timing)
        frames = component.transform(frames)
    yield Timing("vad", size, time_best(Vad(sample_rate=RATE).transform, audio))
    augment = Augment(sample_rate=RATE)
    yield Timing(
        "augment",
        size,
        time_best(lambda: [augment.augment(x, np.random.default_rng(n)) for n, x in enumerate(audio)]),
    )


def time_gmm(workload: Workload) -> Iterator[Timing]:
    count, seconds = workload.select_size((20, 5), (120, 30))
    size, utterances = f"{count} x {seconds} s", workload.generate_frames(count, seconds)
    supervector = GmmSupervector().fit(workload.generate_frames(40, 30))
    gmm, frames = get_gmm(supervector), np.vstack(utterances)
    peer = GaussianMixture(len(gmm.weights), covariance_type="diag")
    peer.weights_, peer.means_, peer.precisions_cholesky_ = gmm.weights, gmm.means, gmm.variances**-0.5

    def compute_exact_statistics() -> np.ndarray:
        return sum(peer.predict_proba(x).T @ np.column_stack([np.ones(len(x)), x, x * x]) for x in utterances)

    def multiply_blocks() -> None:
        block, weights = np.ones((256, 113), np.float32), np.ones((113, 512), np.float32)
        result = block @ weights
        for _ in range(len(frames) // 256):
            np.matmul(block, weights, out=result)

    expected = compute_exact_statistics()
    error_norm = np.linalg.norm(
        np.column_stack(gmm.accumulate_statistics(frames, squares=True)[:3]) - expected
    )
    timing = "GMM statistics, 512 x 56", size, time_best(gmm.accumulate_statistics, frames, squares=True)
    yield Timing(
        *timing,
        "scikit-learn",
        time_best(compute_exact_statistics),
        f"relative error {error_norm / np.linalg.norm(expected):.0e}",
    )
    yield Timing(*timing, "the bare product", time_best(multiply_blocks))
    if kaldi.INSTALLED:
        kaldi.write_frames(utterances, workload.directory)
        kaldi.write_ubm(gmm, workload.directory)
        yield Timing(*timing, "Kaldi", time_best(kaldi.run_script, ACCUMULATE_STATISTICS, workload.directory))
    yield Timing("gmm-supervector", size, time_best(supervector.transform, utterances))


def time_ivector(workload: Workload) -> Iterator[Timing]:
    count = workload.select_size(200, 1000)
    size, utterances, extractor = f"{count} x 5 s", workload.generate_frames(count, 5), Ivector()
    training, extraction = time_once(extractor.fit, utterances), time_best(extractor.transform, utterances)
    peer_seconds: list[float | None] = [None, None]
    if kaldi.INSTALLED:
        kaldi.write_frames(utterances, workload.directory)
        kaldi.write_ubm(get_gmm(extractor), workload.directory)
        scripts = (
            kaldi.build_extractor_script(extractor.rank, extractor.n_rank_iterations),
            f"{kaldi.POSTERIORS}\n{kaldi.IVECTORS}",
        )
        peer_seconds = [time_best(kaldi.run_script, script, workload.directory) for script in scripts]
    yield Timing("ivector, training", size, training, "Kaldi", peer_seconds[0], "Kaldi is given our UBM")
    yield Timing("ivector, extraction", size, extraction, "Kaldi", peer_seconds[1])
