"""Applying lidframe's runtime settings to ONNX Runtime."""

import os
from typing import Any

import lidframe

_CUDA_PROVIDER = "CUDAExecutionProvider"


def create_session_options() -> Any:
    import onnxruntime

    if os.environ.get("ORT_DISABLE_TELEMETRY") == "1":
        onnxruntime.disable_telemetry_events()  # in case it was initialised before lidframe set the variable
    options = onnxruntime.SessionOptions()
    # ONNX Runtime's default is every core of the host, whatever the affinity and the CPU quota.
    options.intra_op_num_threads = lidframe.settings().threads or lidframe.get_cpu_count(physical=True)
    options.log_severity_level = 4  # every error is also raised
    options.enable_mem_pattern = False  # it would keep a plan for every length of input
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return options


def create_session(model: bytes | str, options: Any) -> Any:
    """Return a session for a serialised `model` or its path, on the device of `lidframe.settings()`."""
    import onnxruntime

    device = lidframe.settings().device
    providers = select_providers(device, onnxruntime.get_available_providers())
    if uses_gpu():
        onnxruntime.preload_dlls()  # finds the CUDA libraries that pip installed
    session = onnxruntime.InferenceSession(model, options, providers, enable_fallback=False)
    # ONNX Runtime only logs a warning if CUDA fails to load.
    if device.startswith("cuda") and _CUDA_PROVIDER not in session.get_providers():
        raise lidframe.LidframeError(
            f"the device {device!r} can't be used. Check CUDA, or pass --device cpu."
        )
    return session


def uses_gpu() -> bool:
    import onnxruntime

    return len(select_providers(lidframe.settings().device, onnxruntime.get_available_providers())) > 1


def select_providers(device: str, available: list[str]) -> list[Any]:
    kind, _, number = device.partition(":")
    if device == "cpu" or (device == "auto" and _CUDA_PROVIDER not in available):
        return ["CPUExecutionProvider"]
    if kind not in ("auto", "cuda") or not (number or "0").isdecimal():
        raise lidframe.LidframeError(f"the device is {device!r}; it should be cpu, cuda, cuda:N or auto.")
    if _CUDA_PROVIDER not in available:
        raise lidframe.LidframeError(
            f"the device {device!r} needs ONNX Runtime's GPU build: pip uninstall onnxruntime, then "
            "pip install onnxruntime-gpu. Or pass --device cpu."
        )
    return [(_CUDA_PROVIDER, {"device_id": number or "0", "use_tf32": "0"}), "CPUExecutionProvider"]
