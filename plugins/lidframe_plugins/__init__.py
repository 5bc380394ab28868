"""lidframe's built-in components. They enter by entry point and hook, exactly as anyone's do."""

from lidframe_plugins.backends.gaussian import Gaussian
from lidframe_plugins.backends.lda_cosine.backend import LdaCosine
from lidframe_plugins.backends.logistic import Logistic
from lidframe_plugins.backends.phone_lm.backend import PhoneLm
from lidframe_plugins.backends.plda import Plda
from lidframe_plugins.backends.ridge import Ridge
from lidframe_plugins.backends.sdtmkl import Sdtmkl
from lidframe_plugins.backends.svm import Svm
from lidframe_plugins.backends.whisper_head import WhisperHead
from lidframe_plugins.compensation.augment import Augment
from lidframe_plugins.compensation.coral import Coral
from lidframe_plugins.compensation.nap import Nap
from lidframe_plugins.compensation.wccn import Wccn
from lidframe_plugins.frontends.cmvn import Cmvn
from lidframe_plugins.frontends.frame_pca import FramePca
from lidframe_plugins.frontends.gmm.ivector import Ivector
from lidframe_plugins.frontends.gmm.supervector import GmmSupervector
from lidframe_plugins.frontends.mfcc import Mfcc
from lidframe_plugins.frontends.onnx_encoder import Onnx
from lidframe_plugins.frontends.phonotactics.attributes import Attributes
from lidframe_plugins.frontends.phonotactics.ipa import Ipa
from lidframe_plugins.frontends.phonotactics.ngrams import Ngrams
from lidframe_plugins.frontends.phonotactics.phones import Phones
from lidframe_plugins.frontends.rasta import Rasta
from lidframe_plugins.frontends.sdc import Sdc
from lidframe_plugins.frontends.vad.frontend import Vad
from lidframe_plugins.frontends.wav2vec2 import Wav2Vec2
from lidframe_plugins.frontends.whisper.frontend import Whisper
from lidframe_plugins.frontends.xvector.frontend import Xvector
from lidframe_plugins.transforms.dfe import Dfe
from lidframe_plugins.transforms.lda import Lda
from lidframe_plugins.transforms.normalize import Normalize
from lidframe_plugins.transforms.pca import Pca, TunedPca

__all__ = [
    "Attributes", "Augment", "Cmvn", "Coral", "Dfe", "FramePca", "Gaussian", "GmmSupervector", "Ipa",
    "Ivector", "Lda", "LdaCosine", "Logistic", "Mfcc", "Nap", "Ngrams", "Normalize", "Onnx", "Pca",
    "PhoneLm", "Phones", "Plda", "Rasta", "Ridge", "Sdc", "Sdtmkl", "Svm", "TunedPca", "Vad", "Wav2Vec2",
    "Wccn", "Whisper", "WhisperHead", "Xvector",
]  # fmt: skip
