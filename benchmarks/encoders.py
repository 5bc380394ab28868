"""`wav2vec2`, `onnx`, `xvector` and `plda`, each beside a peer. Whisper's peer is in whisper_speed.py."""

from collections.abc import Iterator
from importlib.util import find_spec

import numpy as np
from timing import Timing, time_best
from workload import Workload, generate_vectors, load_samples

import lidframe
from lidframe_plugins import Cmvn, Mfcc, Onnx, Plda, Wav2Vec2, Xvector


def select_clips(workload: Workload) -> tuple[str, list[np.ndarray]]:
    """Return a description and the audio: ten clips of the corpus, or one full window."""
    utterances = lidframe.Corpus.read(workload.corpus).utterances
    if workload.large:
        return "30 s", [workload.generate_speech(30, rate=16000)]
    clips = [load_samples(utterance, 16000) for utterance in utterances[:: len(utterances) // 10][:10]]
    return f"{len(clips)} x {np.mean([len(x) for x in clips]) / 16000:.1f} s", clips


def time_wav2vec2(workload: Workload) -> Iterator[Timing]:
    if not find_spec("transformers"):
        return
    import torch
    import transformers

    torch.set_num_threads(1)
    (size, audio), encoder = select_clips(workload), Wav2Vec2()
    peer_model = transformers.AutoModel.from_pretrained(encoder.get_directory())
    encoder.transform_one(audio[0][:8000])
    with torch.inference_mode():
        peer_model(torch.tensor(audio[0][None, :8000]))
        peer_seconds = time_best(
            lambda: [peer_model(torch.tensor(x[None]), output_hidden_states=True) for x in audio]
        )
    yield Timing("wav2vec2", size, time_best(encoder.transform, audio), "transformers", peer_seconds)


def time_onnx(workload: Workload) -> Iterator[Timing]:
    """A small network, so that the component's overhead beside a bare session is visible."""
    import onnx
    import onnxruntime

    network = onnx.parser.parse_model(
        """<ir_version: 10, opset_import: ["": 18]>
        network (float[1, 1, T] samples) => (float[1, 256, N] states) {
            filtered = Conv <strides = [160]> (samples, filters)
            rectified = Relu(filtered)
            states = Conv(rectified, kernels)
        }"""
    )
    for name, shape in {"filters": (256, 1, 400), "kernels": (256, 256, 9)}.items():
        weights = np.random.default_rng(0).standard_normal(shape, np.float32)
        network.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    onnx.save_model(network, path := workload.directory / "network.onnx")
    lidframe.configure(threads=1)
    (size, audio), encoder, options = select_clips(workload), Onnx(model=path), onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    peer_seconds = time_best(lambda: [session.run(None, {"samples": x[None, None]}) for x in audio])
    yield Timing("onnx", size, time_best(encoder.transform, audio), "ONNX Runtime, no pooling", peer_seconds)


def time_xvector(workload: Workload) -> Iterator[Timing]:
    if not find_spec("torch"):
        return
    import torch

    from lidframe_plugins.frontends.xvector.network import Network

    lidframe.configure(threads=1)
    size, audio = select_clips(workload)
    frames = Cmvn().transform(Mfcc(sample_rate=16000).transform(audio))
    extractor = Xvector(n_epochs=0.1).fit(frames * 2, np.repeat(["a", "b"], len(frames)))
    peer = Network(frames[0].shape[1], extractor.layer_shapes, extractor.embedding_size, 2).eval()
    with torch.inference_mode():
        peer_seconds = time_best(lambda: [peer.embed(torch.tensor(x[None])) for x in frames])
    yield Timing("xvector", size, time_best(extractor.transform, frames), "torch", peer_seconds)


def time_plda(workload: Workload) -> Iterator[Timing]:
    """scikit-learn has no PLDA. Its LDA estimates the same two covariances."""
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

    X, y = generate_vectors(*workload.select_size((1000, 128, 5), (20000, 512, 40)))
    peer = LinearDiscriminantAnalysis(solver="eigen", shrinkage="auto")
    seconds = time_best(lambda: Plda().fit(X, y).language_scores(X))
    peer_seconds = time_best(lambda: peer.fit(X, y).decision_function(X))
    yield Timing("plda", f"{len(X):,} x {X.shape[1]}", seconds, "scikit-learn's LDA", peer_seconds)
