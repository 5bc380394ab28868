"""recipes/speech-detector, which makes the weights."""

import importlib
import sys

import numpy as np
import pytest
from conftest import ROOT, read_clip
from safetensors.numpy import load_file

from lidframe_plugins.frontends.vad import frontend as vad
from lidframe_plugins.frontends.vad.features import N_FEATURES
from lidframe_plugins.frontends.vad.network import compute_log_odds

torch = pytest.importorskip("torch")


@pytest.fixture
def import_recipe_module(monkeypatch):
    """Return `import_module` for the recipe's modules, isolated from other recipes' of the same names."""
    directory = ROOT / "recipes" / "speech-detector"
    names = [path.stem for path in directory.glob("*.py")]
    monkeypatch.syspath_prepend(directory)
    for name in names:
        monkeypatch.delitem(sys.modules, name, raising=False)
    yield importlib.import_module
    for name in names:
        sys.modules.pop(name, None)


def convert_to_float32(weights):
    return {name: matrix.astype(np.float32) for name, matrix in weights.items()}


def test_numpy_network_equals_the_torch_network(import_recipe_module):
    torch.manual_seed(0)
    network, x = import_recipe_module("optimisation").Network(), torch.randn(4, 90, N_FEATURES)
    for _ in range(20):
        network(3 * x + 1)  # updates the batch statistics
    weights = convert_to_float32(network.eval().fold_batch_norm())
    np.testing.assert_allclose(compute_log_odds(x[0].numpy(), weights), network(x)[0].detach(), atol=3e-3)


def test_loading_folded_weights_inverts_folding(import_recipe_module):
    network, weights = import_recipe_module("optimisation").Network(), load_file(vad._WEIGHTS_PATH)
    network.load_folded(weights)
    np.testing.assert_equal(network.fold_batch_norm(), weights)


def test_muon_equals_the_torch_optimiser(import_recipe_module):
    torch.manual_seed(0)
    actual, expected = (torch.zeros(8, 24, requires_grad=True) for _ in range(2))
    optimisers = [
        import_recipe_module("optimisation").Muon([actual], {"lr": 0.1, "weight_decay": 0.5}),
        torch.optim.Muon([expected], 0.1, 0.5, adjust_lr_fn="match_rms_adamw"),
    ]
    for gradient in torch.randn(4, 8, 24):
        actual.grad, expected.grad = gradient.clone(), gradient.clone()
        for optimiser in optimisers:
            optimiser.step()
    assert (actual - expected).norm() < 0.05 * expected.norm()  # torch rounds to bfloat16


def test_recipe_writes_weights_with_the_shipped_shapes(import_recipe_module, monkeypatch, tmp_path):
    voices = ["speech", "hurried", "acted", "synthesised", "respoken", "buzzed", "sung"]
    pools = dict.fromkeys(voices, read_clip("en-000"))
    pools |= dict.fromkeys(["music", "tunes", "everyday", "effects"], np.sin(np.arange(80_000) / 3))
    for name, x in pools.items():
        np.savez(tmp_path / name, samples=np.int16(20_000 * x), ends=[len(x)])
    monkeypatch.chdir(tmp_path)
    for script, options in {"train": ["--batches=1"], "finetune": ["--batches=4", "--base=train"]}.items():
        monkeypatch.setattr(sys, "argv", [script, "--pools=.", f"--output={script}", *options])
        import_recipe_module(script).main()
    base, tuned, shipped = load_file("train"), load_file("finetune"), load_file(vad._WEIGHTS_PATH)
    assert {name: w.shape for name, w in tuned.items()} == {name: w.shape for name, w in shipped.items()}
    assert all(0 < np.abs(tuned[name] - base[name]).max() < 0.01 for name in tuned)
