"""The knots, centers and scales in a model's state, including those of any wrapped model."""

from typing import Any, Final

import numpy as np

from jaxchoice.data.expression import Call, parse_expression
from jaxchoice.design.state import State
from jaxchoice.design.terms import evaluate_literal
from jaxchoice.design.transforms import TRANSFORMS, apply_transform
from jaxchoice.errors import ChoiceError

NESTED_STATES: Final = ("base", "membership", "covariates")
"""The keys under which a wrapping model stores the states of its parts."""


def find_learned_transforms(state: State) -> list[str]:
    """List the terms, such as `scale(x)`, whose columns depend on the training data."""
    transforms = state.get("transforms", {})
    terms = [text for text, learned in transforms.items() if _depends_on_data(text, learned)]
    terms += [f"residual:{name}" for name in state.get("first_stages", ())]
    for name in NESTED_STATES:
        if name in state:
            terms += find_learned_transforms(state[name])
    return terms


def remove_transforms(state: State) -> State:
    """Return `state` without its transforms, so that the next bind learns them again."""
    result = state.copy()
    result.pop("transforms", None)
    result.pop("first_stages", None)
    for name in NESTED_STATES:
        if name in result:
            result[name] = remove_transforms(result[name])
    return result


def _depends_on_data(text: str, learned: dict[str, Any]) -> bool:
    """Return False if the call's arguments determine its state, as in `poly(x, 2, raw=True)`."""
    try:
        call = parse_expression(text)
        if not (isinstance(call, Call) and call.function in TRANSFORMS):
            return True  # A name from `define`.
        arguments = [evaluate_literal(argument) for argument in call.arguments[1:]]
        keywords = {keyword: evaluate_literal(value) for keyword, value in call.keywords}
        lower = learned.get("lower_bound", 0.0)
        width = learned.get("upper_bound", 1.0) - lower
        grid = np.linspace(0, 1, 201)
        first, second = (
            apply_transform(
                call.function, lower + width * x, arguments=arguments, keywords=keywords, state=None
            )[1]
            for x in (grid, 0.01 + 0.98 * grid**2)
        )
    except ChoiceError:
        return True
    return bool(first != second)
