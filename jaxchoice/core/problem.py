"""Parameters, and the optimization problem of a model on data."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from jaxchoice.arrays import AnyArray, Bools, Floats, Ints
from jaxchoice.core.array_keys import COUNT
from jaxchoice.core.constraints import Constraint, FeasibleRegion
from jaxchoice.core.kernel import Kernel
from jaxchoice.core.start_policy import StartPolicy
from jaxchoice.errors import ChoiceError, require_option

Arrays: TypeAlias = Mapping[str, AnyArray | Sequence[AnyArray]]
"""Units on the last axis. In a block, a sequence is stacked on a new first axis."""

Role: TypeAlias = Literal[
    "coefficient",  # Of the utility, linear or not.
    "constant",  # An intercept or an alternative-specific constant.
    "cut_point",  # A threshold of an ordered outcome.
    "scale",  # A multiplier of the whole utility.
    "dispersion",  # The standard deviation of a continuous outcome's error.
    "auxiliary",  # Any other parameter of a family, such as a nest's λ.
    "spread",  # The standard deviation or half-width of a random parameter.
    "correlation",  # Between two random parameters.
    "covariate_effect",  # A person-level covariate's shift of a random parameter's location.
    "membership",  # A coefficient of the latent-class membership logit.
]
"""What a parameter means to reports and analyses. Saved files hold these strings."""

ROLES: tuple[Role, ...] = get_args(Role)


@dataclass(frozen=True)
class Parameter:
    """One scalar parameter of a model.

    Parameters
    ----------
    name : str
        The label in `fit.params`, and in `fixed`, `bounds` and `start`.
    position : int
        The index in the kernel's coefficients. It is set when the problem is assembled.
    start : float, default 0
        The starting value.
    scale : float, default 1
        The largest change of a utility per unit change of the parameter; 0 if it changes none.
    lower, upper : float
        The bounds. By default there are none.
    fixed : bool, default False
        Whether the parameter stays at `start`.
    sharpens : bool, default False
        Whether it is one of the parameters that, multiplied by a common factor, scale the utility.
    penalised : bool, default False
        Whether a penalty shrinks it.
    steady : bool, default True
        False if `scale` depends on other parameters, and so is only a lower bound.
    groups : tuple of str
        Other names that select it, such as its term's.
    role : str, default "auxiliary"
        One of "coefficient", "constant", "cut_point", "scale", "dispersion", "auxiliary",
        "spread", "correlation", "covariate_effect" and "membership". Odds ratios and willingness
        to pay are reported for coefficients, constants and covariate effects only.
    null_value : float or None, default 0
        The value that means no effect, against which the summary tests it. None omits the test.

    Raises
    ------
    ChoiceError
        If `role` is unknown.

    Examples
    --------
    >>> jc.Parameter("power", start=1.0, lower=0.0, null_value=1.0).role
    'auxiliary'
    """

    name: str
    position: int = -1
    start: float = 0.0
    scale: float = 1.0
    lower: float = -np.inf
    upper: float = np.inf
    fixed: bool = False
    sharpens: bool = False
    penalised: bool = False
    steady: bool = True
    groups: tuple[str, ...] = ()
    role: Role = "auxiliary"
    null_value: float | None = 0.0

    def __post_init__(self) -> None:
        """Validate `role`."""
        require_option("role", self.role, ROLES)


@dataclass(frozen=True, eq=False)
class Problem:
    """Everything that a solver needs of a model and its data. All arrays are on the host."""

    kernel: Kernel
    arrays: Arrays
    """By the keys in `array_keys`. `count` and `weight` are required."""
    parameters: tuple[Parameter, ...]
    constants: Mapping[str, AnyArray] = field(default_factory=dict)
    """Arrays without a unit axis, which every block receives in full."""
    starts: StartPolicy | None = None
    """By default a fit starts at the parameters' `start` values."""
    canonicalize: Callable[[Any, Floats], Floats] | None = None
    """Maps a `BatchedObjective` and its optima (R, K) to equivalent optima in a standard form."""
    align: Callable[[Any, Floats, Floats], Floats] | None = None
    """Like `canonicalize`, but returns the equivalent optima nearest to a reference point (K,)."""
    constraints: tuple[Constraint, ...] = ()
    """By parameter name. Those on a single parameter are also in its bounds or `fixed`."""
    panel_lengths: Ints | None = None
    """(units,): each person's number of tasks, if the arrays have a padded task axis."""

    @property
    def unit_count(self) -> int:
        """The number of independent units: tasks or people."""
        return len(self.arrays[COUNT])

    @cached_property
    def free_parameters(self) -> tuple[Parameter, ...]:
        """The K parameters that are not fixed."""
        return tuple(parameter for parameter in self.parameters if not parameter.fixed)

    def _collect_free_field(self, name: str, dtype: type) -> AnyArray:
        """Return (K,): the field `name` of each free parameter."""
        return np.array([getattr(x, name) for x in self.free_parameters], dtype=dtype)

    @cached_property
    def positions(self) -> Ints:
        """The free parameters' indices (K,) in the kernel's coefficients."""
        return self._collect_free_field("position", int)

    @cached_property
    def lower(self) -> Floats:
        """The lower bounds (K,)."""
        return self._collect_free_field("lower", float)

    @cached_property
    def upper(self) -> Floats:
        """The upper bounds (K,)."""
        return self._collect_free_field("upper", float)

    @cached_property
    def feasible_region(self) -> FeasibleRegion | None:
        """The constraints that link parameters, on the free ones; None if there are none."""
        scales = {x.name: x.scale for x in self.free_parameters}
        linking = [
            x for x in self.constraints if len(x.weights) > 1 and x.weights.keys() & scales.keys()
        ]
        if not linking:
            return None
        fixed_values = {x.name: x.start for x in self.parameters if x.fixed}
        return FeasibleRegion.from_constraints(linking, scales, fixed_values)

    @cached_property
    def start(self) -> Floats:
        """The starting values (K,), clipped to the bounds."""
        return self._collect_free_field("start", float).clip(self.lower, self.upper)

    @cached_property
    def scale(self) -> Floats:
        """Each free parameter's `scale` (K,), with 1 in place of 0."""
        scale = self._collect_free_field("scale", float)
        for parameter in self.free_parameters:
            if parameter.scale and not 1e-100 < parameter.scale < 1e100:
                raise ChoiceError(
                    f"The term of {parameter.name!r} has a magnitude of {parameter.scale:.3g}, too "
                    "extreme to square in float64. Change its units."
                )
        return np.where(scale > 0, scale, 1.0)

    @cached_property
    def sharpening_mask(self) -> Bools:
        """The parameters (K,) that, multiplied by a common factor, scale the utility."""
        return self._collect_free_field("sharpens", bool)

    @cached_property
    def constant_scale_mask(self) -> Bools:
        """The parameters (K,) whose `scale` does not depend on other parameters."""
        return self._collect_free_field("steady", bool)

    @cached_property
    def _initial_coefficients(self) -> Floats:
        """The kernel's coefficients at every parameter's `start`, with 0 in the padding."""
        coefficients = np.zeros(self.kernel.coefficient_count)
        for parameter in self.parameters:
            coefficients[parameter.position] = parameter.start
        return coefficients

    def compute_max_utility_change(self, steps: Floats) -> Floats:
        """Return (n,): the largest change of a utility due to any one element of `steps` (n, K)."""
        return np.asarray(abs(steps * self.scale).max(axis=1, initial=0.0))

    def expand_to_coefficients(self, points: Floats) -> Floats:
        """Return the kernel's coefficients (R, coefficients) at `points` (R, K)."""
        coefficients = np.tile(self._initial_coefficients, (len(points), 1))
        coefficients[:, self.positions] = points
        return coefficients

    def expand_to_parameters(self, points: Floats) -> Floats:
        """Return (R, parameters): the free and fixed values, in the order of `parameters`."""
        return self.expand_to_coefficients(points)[:, [x.position for x in self.parameters]]
