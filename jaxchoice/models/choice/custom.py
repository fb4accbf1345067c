"""A choice model from the user's own JAX function, with a pytree of parameters."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from typing import Any, final

import numpy as np
import pandas as pd

from jaxchoice.arrays import AnyArray, Floats
from jaxchoice.backend.compilation import call_compiled
from jaxchoice.backend.devices import use_float64
from jaxchoice.core.bound_model import BoundModel
from jaxchoice.core.problem import Parameter
from jaxchoice.data.choices import ChoiceData
from jaxchoice.data.dataset import Dataset
from jaxchoice.data.expression import Node, list_columns, parse_expression, substitute_names
from jaxchoice.design.factored import DesignColumn, find_non_finite_faults, require_complete
from jaxchoice.design.history import HistoryTerm, find_history_terms, resolve_history_calls
from jaxchoice.design.notations import Utility
from jaxchoice.design.state import State
from jaxchoice.errors import ChoiceError, format_list, require_option
from jaxchoice.models.assembly import Piece
from jaxchoice.models.choice.base import ChoiceModel
from jaxchoice.models.choice.custom_function import (
    PROBE_TASK_COUNT,
    ProbabilityFamily,
    UserFunction,
    UtilityStage,
    create_probe,
    evaluate_with_slopes,
    require_probabilities,
    require_same_function,
)
from jaxchoice.models.choice.custom_slopes import is_slope_of_column
from jaxchoice.models.choice.custom_starts import add_search
from jaxchoice.models.choice.logit import LogitFamily
from jaxchoice.models.choice.pytrees import PytreeLayout
from jaxchoice.models.traits import Capability

RESERVED_KEYS = ("available", "utility")


@final
@dataclass(frozen=True, eq=False)
class Custom(ChoiceModel):
    """A choice model defined by a JAX function of one task.

    With `returns="utility"`, P(j) = exp(V_j + f_j) / Σ_k exp(V_k + f_k), where f is
    `function(params, x)` and V is `utility`. With `returns="log_probability"`, log P(j) = f_j, and
    the function reads V from `x["utility"]`.

    Parameters
    ----------
    function : callable
       `function(params, x)` returns one value for each alternative. `x` maps each of `columns`,
       and "available", to an array over the alternatives in the order of their sorted labels.
    params : pytree of numbers
       The starting values, in the structure that `function` receives.
    columns : sequence of str
       The columns or expressions that `function` reads.
    utility : str or dict of str to str, default "0 | 0"
       The utility V, as in `Logit`.
    returns : {"utility", "log_probability"}, default "utility"
       The meaning of the function's values.
    generic : bool, default False
       Whether `function` treats all alternatives alike, so that their order and number may vary.
    base : label, optional
        The reference alternative. By default, the first sorted label.
    scale : str, optional
        A column, each level of which multiplies the utility by a parameter `scale:level`.
    scale_base : label, optional
        The level of `scale` whose multiplier is 1. By default, the first.
    define : dict of str to str, optional
        Named expressions that the model's formulas can use.
    fixed, start : dict of str to float, optional
        Fixed values and starting values, by parameter or term name.
    bounds : dict of str to (lower, upper), optional
        Bounds by parameter or term name. None leaves one side unbounded.
    constraints : sequence of str, optional
        Linear equalities and inequalities between parameters, such as "b.x >= 2*b.y".

    Raises
    ------
    ChoiceError
       If `function` is not callable, `params` is not a pytree of finite numbers, or `columns` is
       not a list of names or includes "available" or "utility".

    Examples
    --------
    >>> model = jc.Custom(lambda params, x: params["cost"] * x["gc"], {"cost": 0.0}, ["gc"])
    >>> model.named(model.params).to_dict()
    {'cost': 0.0}
    """

    function: Callable[..., Any]
    params: Any
    columns: Sequence[str] = ()
    _: KW_ONLY
    utility: Utility = field(default="0 | 0", kw_only=True)
    returns: str = "utility"
    generic: bool = False

    def __post_init__(self) -> None:
        """Validate the arguments."""
        if not callable(self.function):
            raise ChoiceError(f"Custom needs a function of (params, x), not {self.function!r}.")
        require_option("returns", self.returns, ("utility", "log_probability"))
        if isinstance(self.columns, str) or not all(isinstance(x, str) for x in self.columns):
            raise ChoiceError(f"`columns` must be a list of names, not {self.columns!r}.")
        if reserved := [name for name in self.columns if name in RESERVED_KEYS]:
            raise ChoiceError(f"x[{reserved[0]!r}] is reserved. Rename the column with `define`.")
        PytreeLayout.from_tree(self.params)
        super().__post_init__()

    @property
    def capabilities(self) -> Capability:
        """A function that returns utilities goes through the logit, which has a logsum."""
        return Capability.INCLUSIVE_VALUE if self.returns == "utility" else Capability.NONE

    @property
    def likelihood_id(self) -> Hashable:
        """A function that returns log-probabilities has an unknown error distribution."""
        return "logit" if self.returns == "utility" else "custom"

    @property
    def opaque_columns(self) -> tuple[str, ...]:
        """The `columns` that the function reads."""
        return tuple(self.columns)

    def has_constant_slope(self, name: str, params: pd.Series, state: State | None) -> bool:
        """Probe the function numerically, with the other parameters at `params`."""
        values = self.named(self.params)
        if self.returns != "utility" or name not in values:
            return True
        if state is None and not self.generic:
            raise ChoiceError(
                f"To check that the function is linear in {name!r}, the fit must know its "
                "alternatives. Pass the data to with_params as its second argument."
            )
        values.update(params)
        return is_slope_of_column(
            self.function,
            lambda value: self.pytree({**values, name: value}),
            self.columns,
            len((state or {}).get("alternatives") or range(3)),
        )

    def _list_histories(self) -> list[HistoryTerm]:
        """Return the history terms of the utility and of `columns`."""
        nodes = []
        for name in self.columns:
            with suppress(ChoiceError):  # A column's name need not parse as an expression.
                nodes.append(substitute_names(parse_expression(name), self.definitions))
        return [*super()._list_histories(), *find_history_terms(nodes)]

    def list_input_nodes(self, data: Dataset) -> list[Node]:
        """Return the expressions of the utility and of `columns`."""
        return [
            *super().list_input_nodes(data),
            *(self.parse_expression(data, name) for name in self.columns),
        ]

    def pytree(self, values: Mapping[str, float] | pd.Series) -> Any:
        """Convert values by name to a pytree with the structure of `params`.

        Parameters
        ----------
        values : dict of str to float, or Series
           A value for each of the function's parameters, such as `fit.params`.

        Returns
        -------
        pytree of ndarray

        Raises
        ------
        ChoiceError
           If a parameter has no value.
        """
        layout = PytreeLayout.from_tree(self.params)
        if missing := [name for name in layout.names if name not in values]:
            raise ChoiceError(f"No value was given for {format_list(missing)}.")
        return layout.unflatten_vector(
            np.array([values[name] for name in layout.names], dtype=float)
        )

    def named(self, params: Any) -> pd.Series:
        """Convert a pytree to values by name, as `with_params` and `start` take them.

        Parameters
        ----------
        params : pytree of numbers
           The values to name.

        Returns
        -------
        Series
        """
        layout = PytreeLayout.from_tree(params)
        return pd.Series(layout.flatten_tree(params), layout.names)

    def requires_aligned_slots(self, data: ChoiceData) -> bool:
        """Return whether `function` distinguishes the alternatives."""
        return not self.generic

    def build_stages(self, data: ChoiceData, state: State) -> list[Piece]:
        """Return the function as a stage, if it returns utilities."""
        return [self._build_piece(data, state, UtilityStage)] if self.returns == "utility" else []

    def family(self, data: ChoiceData, state: State) -> Piece:
        """Return the family, with its parameters."""
        is_family = self.returns == "log_probability"
        return (
            self._build_piece(data, state, ProbabilityFamily) if is_family else Piece(LogitFamily())
        )

    def build_bound_model(self, data: ChoiceData, state: State, **options: Any) -> BoundModel:
        """Bind with absolute utilities, since the function may read their level."""
        return super().build_bound_model(data, state, **(options | {"relative": False}))

    def _build_piece(
        self, data: ChoiceData, state: State, wrap: Callable[[UserFunction], Any]
    ) -> Piece:
        """Validate the function on sample tasks, and return it wrapped by `wrap`."""
        layout = PytreeLayout.from_tree(self.params)
        function = UserFunction(self.function, layout, (*self.columns,))
        start = layout.flatten_tree(self.params)
        arrays = self._build_column_arrays(data)
        task_indices = np.linspace(0, len(data) - 1, PROBE_TASK_COUNT).astype(int)
        block = {k: x[:, task_indices] for k, x in (arrays | {"available": data.available}).items()}
        tasks = function.select_inputs(np.zeros(block["available"].shape), block)
        function = function.add_fingerprint(start, {name: x[:, 0] for name, x in tasks.items()})
        with use_float64():
            values, max_slopes = map(
                np.asarray, call_compiled(evaluate_with_slopes, (function,), start, tasks)
            )
        max_slopes = np.nan_to_num(max_slopes, posinf=0)
        if "function_probe" in state:
            require_same_function(function, state["function_probe"])
        else:
            state["function_probe"] = create_probe(function, start, max_slopes, arrays)
        if self.returns == "log_probability":
            require_probabilities(values, block["available"])
        parameters = [
            Parameter(name, start=value, scale=slope, groups=groups, role="coefficient")
            for name, groups, value, slope in zip(
                layout.names, layout.groups, start, max_slopes, strict=True
            )
        ]

        def compute_slopes(point: Floats) -> Floats:
            with use_float64():
                return np.asarray(call_compiled(evaluate_with_slopes, (function,), point, tasks)[1])

        sample_mask = arrays["readable"][:, :: 1 + len(data) // 1000]
        samples = [
            arrays[f"column:{x}"][:, :: 1 + len(data) // 1000][sample_mask] for x in self.columns
        ]
        piece = Piece(wrap(function), parameters, arrays)
        return add_search(piece, compute_slopes, samples, self.initialized_names)

    def _build_column_arrays(self, data: ChoiceData) -> dict[str, AnyArray]:
        """Evaluate `columns`. Unused cells copy a used one, so logs and quotients stay finite."""
        arrays = {"readable": data.cell_mask}
        faults = []
        first_slot = data.cell_mask.argmax(axis=0)[None]
        for name in self.columns:
            node = resolve_history_calls(self.parse_expression(data, name), data)
            values = np.broadcast_to(data.evaluate_numbers(node), data.cell_mask.shape)
            if (is_non_finite := data.cell_mask & ~np.isfinite(values)).any():
                column = DesignColumn(name, name, partial(np.asarray, values), list_columns(node))
                faults += find_non_finite_faults(data, column, is_non_finite)
            fill_values = np.nan_to_num(np.take_along_axis(values, first_slot, axis=0), nan=1.0)
            arrays[f"column:{name}"] = np.where(data.cell_mask, values, fill_values)
        require_complete(data, faults)
        return arrays
