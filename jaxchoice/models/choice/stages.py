"""The stages between a choice model's linear predictor and its family."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import jax
import numpy as np
from jax import Array

from jaxchoice.core.family import Block
from jaxchoice.core.problem import Parameter
from jaxchoice.data.choices import ChoiceData
from jaxchoice.data.expression import COMPARISONS, Call, Node, list_parameters, substitute_names
from jaxchoice.data.validation import Fault
from jaxchoice.design.factored import require_complete
from jaxchoice.design.grids import Grids
from jaxchoice.design.starting_values import StartingValues
from jaxchoice.design.state import State
from jaxchoice.design.terms import compute_level_codes
from jaxchoice.errors import NotIdentifiedError, format_list
from jaxchoice.io.columns import as_labels
from jaxchoice.models.assembly import Piece
from jaxchoice.optimize.starts import MultiStart

MIN_POSITIVE = 1e-6
"""The lower bound of a parameter that must be positive."""


@dataclass(frozen=True)
class ScaleStage:
    """Multiplies a task's utilities by its level's parameter, or by 1 at the base level (−1)."""

    size: int

    def __call__(self, linear_predictor: Array, params: Array, block: Block) -> Array:
        """Return the scaled utilities."""
        level = block["scale_level"]
        return linear_predictor * (
            jax.nn.one_hot(level, self.size, dtype=params.dtype) @ params + (level < 0)
        )


@dataclass(frozen=True)
class CorrectionStage:
    """Adds the correction for sampled alternatives, which a scale must not multiply."""

    size: int = 0

    def __call__(self, linear_predictor: Array, params: Array, block: Block) -> Array:
        """Return the corrected utilities."""
        return linear_predictor + block["correction"]


def build_scale_piece(
    expression: str, base: Hashable, data: ChoiceData, state: State, definitions: Mapping[str, Node]
) -> Piece:
    """Return the scale stage, with a parameter for each level of `expression` except `base`."""
    known_levels = [base, *state.get("scale", {}).get("levels", ())]
    values, varies = data.reduce_to_tasks(
        data.evaluate_labels(
            substitute_names(data.parse_expression(expression), definitions), known_levels
        )
    )
    faults = [
        Fault(varies, f"The scale's column {expression!r} varies", "Give each task one level")
    ]
    require_complete(data, faults)
    codes, encoding = compute_level_codes(
        expression, as_labels(values), base, np.True_, state, "scale", faults
    )
    require_complete(data, faults)
    base_code = encoding["levels"].index(encoding["base"])
    scaled_levels = [level for level in encoding["levels"] if level != encoding["base"]]
    parameters = [
        Parameter(
            f"scale:{level}",
            start=1.0,
            lower=MIN_POSITIVE,
            groups=("scale",),
            role="scale",
            null_value=1.0,
        )
        for level in scaled_levels
    ]
    hint = (
        "A scale multiplies the utility, so {!r} needs a term that its level shares with the base."
    )
    return Piece(
        ScaleStage(len(scaled_levels)),
        parameters,
        {"scale_level": np.where(codes == base_code, -1, codes - (codes > base_code))},
        hints={x.name: hint.format(x.name) for x in parameters},
    )


def build_nonlinear_piece(starting_values: StartingValues, cancelling: Sequence[str]) -> Piece:
    """Return the nonlinear stage. A fit is refused if any free parameters are `cancelling`."""

    def list_candidates() -> list[dict[str, float]]:
        if cancelling:  # Their slopes are rounding error, which a solver would follow.
            raise NotIdentifiedError(
                f"The model is not identified. The terms of {format_list(cancelling)} do not vary "
                "within any task, so they cancel out. Use them in only some alternatives."
            )
        return starting_values.list_candidates()

    def build_parameter(name: str) -> Parameter:
        lower, upper = (
            (MIN_POSITIVE, 0.999)
            if name in starting_values.smoothing_parameters
            else (-np.inf, np.inf)
        )
        return Parameter(
            name,
            start=starting_values.start[name],
            scale=starting_values.sensitivities[name],
            lower=lower,
            upper=upper,
            sharpens=name in starting_values.multipliers,
            steady=False,
            role="coefficient",
        )

    parameters = [*map(build_parameter, starting_values.stage.names)]
    search = MultiStart(
        starting_values.nonlinear_parameters, list_candidates, Grids(starting_values).list_grids()
    )
    hints = {
        name: f"{name!r} enters only through a comparison, so the likelihood is a step function of "
        f"it. Use a smooth step, such as 1/(1 + exp((b.{name} - x)/b.width)), or fix it."
        for name in starting_values.stage.names
        if not any(_has_slope(x.tree, name) for x in starting_values.stage.summands)
    }
    return Piece(
        starting_values.stage, parameters, starting_values.arrays, hints=hints, search=search
    )


def _has_slope(node: Node, name: str) -> bool:
    """Return whether the parameter `name` occurs in `node` outside a comparison."""
    if not isinstance(node, Call):
        return name in list_parameters(node)
    return node.function not in COMPARISONS and any(_has_slope(x, name) for x in node.arguments)
