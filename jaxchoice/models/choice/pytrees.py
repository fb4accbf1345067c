"""Conversion between a pytree of parameters and a vector with named elements."""

import math
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import jax
import numpy as np

from jaxchoice.arrays import Floats
from jaxchoice.design.factored import require_parameter_limit
from jaxchoice.errors import ChoiceError


@dataclass(frozen=True)
class PytreeLayout:
    """The structure of a pytree, and the path and shape of each leaf."""

    structure: Any
    paths: tuple[tuple[str, ...], ...]
    shapes: tuple[tuple[int, ...], ...]

    @classmethod
    def from_tree(cls, tree: Any) -> "PytreeLayout":
        """Return the layout of `tree`, which must hold only finite numbers."""
        leaves, structure = jax.tree.flatten_with_path(tree)
        paths = (tuple(jax.tree_util.keystr((x,), simple=True) for x in path) for path, _ in leaves)
        shapes = tuple(np.shape(leaf) for _, leaf in leaves)
        layout = cls(structure, tuple(path or ("params",) for path in paths), shapes)
        require_parameter_limit(layout.size)
        is_numeric = all(np.asarray(leaf).dtype.kind in "fiu" for _, leaf in leaves)
        if not layout.size or not is_numeric or not np.isfinite(layout.flatten_tree(tree)).all():
            raise ChoiceError(
                "`params` must be a pytree of finite numbers and arrays, such as "
                '{"price": -1.0, "weights": np.zeros(3)}. Keep anything else in the function.'
            )
        return layout

    @property
    def size(self) -> int:
        """The number of scalar parameters."""
        return sum(map(math.prod, self.shapes))

    @property
    def names(self) -> list[str]:
        """The name of each scalar, such as `price` or `layers.0.weights[2,1]`."""
        return [
            ".".join(path) + (f"[{','.join(map(str, index))}]" if index else "")
            for path, shape in zip(self.paths, self.shapes, strict=True)
            for index in np.ndindex(shape)
        ]

    @property
    def groups(self) -> list[tuple[str, ...]]:
        """For each scalar, the names of the subtrees that contain it."""
        return [
            tuple(accumulate(path, "{}.{}".format))
            for path, shape in zip(self.paths, self.shapes, strict=True)
            for _ in range(math.prod(shape))
        ]

    def flatten_tree(self, tree: Any) -> Floats:
        """Concatenate the leaves of `tree` into one vector."""
        return np.concatenate([np.asarray(x, float).ravel() for x in jax.tree.leaves(tree)])

    def unflatten_vector(self, vector: Any) -> Any:
        """Rebuild the pytree from a NumPy or JAX vector, with leaves of the same array type."""
        ends = accumulate(map(math.prod, self.shapes))
        leaves = [
            vector[end - math.prod(shape) : end].reshape(shape)
            for end, shape in zip(ends, self.shapes, strict=True)
        ]
        return jax.tree.unflatten(self.structure, leaves)
