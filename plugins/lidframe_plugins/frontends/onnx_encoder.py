"""A user's own network, exported to ONNX."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

import lidframe
from lidframe_plugins.frontends.local_weights import get_recorded_path, hash_files, record_path
from lidframe_plugins.frontends.onnx_file import inspect_graph, list_model_files, serialize_with_weights
from lidframe_plugins.frontends.onnx_runtime import create_session, create_session_options

_MASK_INPUT = "attention_mask"
#: The output's time axis is the one whose size differs between these durations.
_PROBE_SECONDS = (1, 2)
_sessions: dict[object, Any] = {}
_lock = threading.Lock()


class Onnx(lidframe.Frontend):
    """An exported network that takes samples, and gives `frames` or one embedding.

    `vectors` is that embedding, or the deviation and mean of the frames over time. A saved model holds the
    file's name and hash. Only standard ONNX operators are run.
    """

    gives: ClassVar = "vectors"
    outputs: ClassVar = {"vectors": "vectors", "frames": "frames"}
    costly: ClassVar = True

    model: Path | None = lidframe.option(None, "The ONNX file. Required.")
    output: str | None = lidframe.option(None, "The name of the network's output; by default, the first.")
    sample_rate: int = lidframe.option(16000, "Hertz.", ge=4000, le=96000)
    standardize: bool = lidframe.option(False, "Give the samples zero mean and unit variance first.")
    min_seconds: float = lidframe.option(0.1, "Shorter audio counts as no speech.", gt=0, le=30)

    def prepare(self) -> None:
        self.hash_ = hash_files(list_model_files(self._get_named_path()))
        rng = np.random.default_rng(0)
        lengths = [round((self.min_seconds + seconds) * self.sample_rate) for seconds in _PROBE_SECONDS]
        shapes = [self._run_network(rng.normal(0, 0.1, length)).shape for length in lengths]
        varying_axes = [axis for axis, sizes in enumerate(zip(*shapes, strict=False)) if sizes[0] != sizes[1]]
        if len(varying_axes) > 1 or sum(size > 1 for size in shapes[1]) > len(varying_axes) + 1:
            raise lidframe.LidframeError(
                f"{self.model} gives the shapes {shapes[0]} and {shapes[1]} for {lengths[0]} and "
                f"{lengths[1]} samples. Expected one embedding, or frames with one time axis: set `output`."
            )
        self.time_axis_ = varying_axes[0] if varying_axes else None

    def transform_named(self, X: Sequence[np.ndarray], names: Sequence[str]) -> dict[str, list[np.ndarray]]:
        if not hasattr(self, "time_axis_"):
            self.prepare()
        if "frames" in names and self.time_axis_ is None:
            raise lidframe.LidframeError(f"{self.model} gives one embedding and no frames. Read `vectors`.")
        results = [self._encode(x) for x in X]
        return {name: [result[name] for result in results] for name in names}

    def get_saved_options(self) -> dict[str, Any]:
        path = self._get_named_path()
        if path.is_file() and hash_files(list_model_files(path)) == self.hash_:
            record_path(self.hash_, path.absolute())
        return self.get_params() | {"model": path.name}

    def bundled_state(self) -> dict[str, Any]:
        state = self.get_state()
        return (
            state if "bundled_" in state else state | {"bundled_": serialize_with_weights(self._find_file())}
        )

    def _encode(self, x: np.ndarray) -> dict[str, np.ndarray]:
        if len(x) < self.min_seconds * self.sample_rate:
            return {"vectors": np.empty(0, np.float32), "frames": np.empty((0, 0), np.float32)}
        result = self._run_network(x)
        if self.time_axis_ is None:
            return {"vectors": result.ravel()}
        frames = np.moveaxis(result, self.time_axis_, 0).reshape(result.shape[self.time_axis_], -1)
        return {"vectors": np.concatenate([frames.std(axis=0), frames.mean(axis=0)]), "frames": frames}

    def _run_network(self, x: np.ndarray) -> np.ndarray:
        from onnx import TensorProto, helper

        session, inputs = self._get_session(), {}
        samples = (x - x.mean()) / np.sqrt(x.var() + 1e-7) if self.standardize else x
        for spec in session.get_inputs():
            dtype = helper.tensor_dtype_to_np_dtype(getattr(TensorProto, spec.type[7:-1].upper()))
            values = np.ones(len(x), dtype) if spec.name == _MASK_INPUT else samples.astype(dtype)
            inputs[spec.name] = values.reshape([1] * (len(spec.shape or "bt") - 1) + [-1])
        with _report_runtime_errors(f"{self.model} failed on {len(x)} samples"):
            return np.asarray(
                session.run([self.output or session.get_outputs()[0].name], inputs)[0], np.float32
            )

    def _get_session(self) -> Any:
        settings = lidframe.settings()
        key = self.hash_, self.output, settings.device, settings.threads
        with _lock:
            if key not in _sessions:
                _sessions[key] = self._open_session()
            return _sessions[key]

    def _open_session(self) -> Any:
        model = vars(self)["bundled_"].tobytes() if "bundled_" in vars(self) else str(self._find_file())
        if isinstance(model, bytes) and inspect_graph(model, str(self.model)):
            raise lidframe.LidframeError(
                f"the bundled {self.model} refers to external files. Bundle it again."
            )
        options = create_session_options()
        options.add_session_config_entry("session.load_model_format", "ONNX")  # the one that was inspected
        with _report_runtime_errors(f"{self.model} can't be loaded"):
            session = create_session(model, options)
        match [spec for spec in session.get_inputs() if spec.name != _MASK_INPUT]:
            case [spec] if spec.type in ("tensor(float)", "tensor(float16)", "tensor(double)") and not (
                spec.shape and isinstance(spec.shape[-1], int)
            ):
                pass
            case specs:
                found = ", ".join(f"{spec.name} {spec.type} {spec.shape}" for spec in specs)
                raise lidframe.LidframeError(
                    f"{self.model} has the inputs {found}. Expected one of float samples, whose last axis "
                    f"has a dynamic length, and optionally {_MASK_INPUT}. Export any feature extraction too."
                )
        if self.output not in [None, *(names := [spec.name for spec in session.get_outputs()])]:
            raise lidframe.LidframeError(f"output is {self.output!r}; {self.model} has {', '.join(names)}.")
        return session

    def _get_named_path(self) -> Path:
        if self.model is None:
            raise lidframe.LidframeError("set `model` to an ONNX file.")
        return Path(self.model)

    def _find_file(self) -> Path:
        """Return the file that has the saved hash: as named, or where this machine last saw it."""
        named = self._get_named_path()
        paths = [path for path in (named, Path(get_recorded_path(self.hash_))) if path.is_file()]
        for path in paths:
            if hash_files(list_model_files(path)) == self.hash_:
                return path
        if paths:
            raise lidframe.LidframeError(
                f"{paths[0]} has changed since training. Restore it, or train again."
            )
        raise lidframe.LidframeError(
            f"{named.name} is missing. Put it beside the model file, or use a file from `lidframe bundle`, "
            "which holds the weights."
        )


@contextmanager
def _report_runtime_errors(prefix: str) -> Iterator[None]:
    try:
        yield
    except lidframe.LidframeError:
        raise
    except Exception as error:  # ONNX Runtime's exceptions have no common base class
        raise lidframe.LidframeError(f"{prefix}: {error}") from None
