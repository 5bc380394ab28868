"""The outputs of costly stages, cached one window at a time so that any corpus can reuse them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lidframe.cache.store import MemoryStore, Store
from lidframe.engine.forward import Compute
from lidframe.engine.graph import Stage
from lidframe.storage.archive import compute_digest


@dataclass(frozen=True)
class WindowCache:
    """The output cache of `ForwardPass`. `fingerprints` is keyed by stage; those in `redo` are recomputed."""

    store: Store
    fingerprints: Mapping[str, str]
    redo: frozenset[str] = frozenset()

    def __call__(
        self, stage: Stage, names: list[str], values: list[Any], compute: Compute
    ) -> Mapping[str, Sequence[Any]]:
        kinds = {stage.component.outputs.get(name, stage.component.gives) for name in names}
        if "frames" in kinds and isinstance(self.store, MemoryStore):
            return compute(values)  # an encoder's frames are larger than the audio
        input_keys = [compute_digest(self.fingerprints[stage.name], value) for value in values]
        keys = {name: [compute_digest(input_key, name) for input_key in input_keys] for name in names}
        outputs = {
            name: [None if stage.name in self.redo else self.store.get(key) for key in keys[name]]
            for name in names
        }
        if missing := [
            index for index in range(len(values)) if any(outputs[name][index] is None for name in names)
        ]:
            computed = compute([values[index] for index in missing])
            for name in names:
                for index, output in zip(missing, computed[name], strict=True):
                    self.store.put(keys[name][index], output)
                    outputs[name][index] = output
        return outputs
