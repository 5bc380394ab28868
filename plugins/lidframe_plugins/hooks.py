"""The names that recipes use for the built-in components."""

import lidframe
import lidframe_plugins as builtin


@lidframe.hookimpl
def lidframe_frontends() -> dict[str, type]:
    return {
        "vad": builtin.Vad,
        "mfcc": builtin.Mfcc,
        "rasta": builtin.Rasta,
        "sdc": builtin.Sdc,
        "cmvn": builtin.Cmvn,
        "frame-pca": builtin.FramePca,
        "gmm-supervector": builtin.GmmSupervector,
        "ivector": builtin.Ivector,
        "xvector": builtin.Xvector,
        "phones": builtin.Phones,
        "ipa": builtin.Ipa,
        "attributes": builtin.Attributes,
        "ngrams": builtin.Ngrams,
        "whisper": builtin.Whisper,
        "wav2vec2": builtin.Wav2Vec2,
        "onnx": builtin.Onnx,
    }


@lidframe.hookimpl
def lidframe_transforms() -> dict[str, type]:
    return {
        "normalize": builtin.Normalize,
        "pca": builtin.Pca,
        "tuned-pca": builtin.TunedPca,
        "lda": builtin.Lda,
        "dfe": builtin.Dfe,
    }


@lidframe.hookimpl
def lidframe_compensations() -> dict[str, type]:
    return {"nap": builtin.Nap, "wccn": builtin.Wccn, "coral": builtin.Coral, "augment": builtin.Augment}


@lidframe.hookimpl
def lidframe_backends() -> dict[str, type]:
    return {
        "svm": builtin.Svm,
        "sdtmkl": builtin.Sdtmkl,
        "gaussian": builtin.Gaussian,
        "plda": builtin.Plda,
        "logistic": builtin.Logistic,
        "ridge": builtin.Ridge,
        "whisper-head": builtin.WhisperHead,
        "phone-lm": builtin.PhoneLm,
        "lda-cosine": builtin.LdaCosine,
    }
