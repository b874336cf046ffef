"""Saving and restoring a sampler's state, bit for bit."""

import json
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

State = dict[str, Any]
"""Arrays, numbers and strings by name."""


class Stateful:
    """An object whose future depends only on how it was made and on the attributes that `STATE` names.

    They may be arrays, numbers, random generators or other `Stateful` objects.
    """

    STATE: ClassVar[tuple[str, ...]] = ()

    def state(self, prefix: str = "") -> State:
        """Collect the attributes named in `STATE` for a checkpoint. Those of nested objects get dotted names."""
        saved: State = {}
        for name in self.STATE:
            value = getattr(self, name)
            if isinstance(value, Stateful):
                saved |= value.state(f"{prefix}{name}.")
            elif isinstance(value, np.random.Generator):
                saved[prefix + name] = json.dumps(value.bit_generator.state)
            else:
                saved[prefix + name] = value
        return saved

    def restore(self, saved: Mapping[str, Any], prefix: str = "") -> None:
        """Set the attributes named in `STATE` from a checkpoint that `state` made."""
        for name in self.STATE:
            value = getattr(self, name)
            if isinstance(value, Stateful):
                value.restore(saved, f"{prefix}{name}.")
            elif isinstance(value, np.random.Generator):
                value.bit_generator.state = json.loads(saved[prefix + name])
            elif isinstance(value, np.ndarray) and value.shape == saved[prefix + name].shape:
                value[...] = saved[prefix + name]  # In place, since there may be views of it.
            elif isinstance(value, np.ndarray):
                setattr(self, name, saved[prefix + name].copy())
            else:
                setattr(self, name, saved[prefix + name].item())
