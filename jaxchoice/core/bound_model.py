"""A model applied to data: the numerical problem, and its map back to tasks and labels."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from jaxchoice.arrays import AnyArray, Bools, Floats, Ints
from jaxchoice.core.outcomes import Outcomes
from jaxchoice.core.problem import Arrays, Problem
from jaxchoice.core.unit_map import UnitMap
from jaxchoice.data.dataset import Dataset
from jaxchoice.design.state import State
from jaxchoice.errors import ChoiceError


@dataclass(frozen=True, eq=False)
class BoundModel:
    """The result of `Model.bind`. It lives on the host and refers to no device.

    A function that needs only `problem`, `outcomes` or `unit_map` takes that part alone.
    """

    problem: Problem
    data: Dataset
    """The tasks of the problem, without those that were dropped."""
    state: State
    outcomes: Outcomes | None
    """None if the outcome is continuous."""
    has_outcome: bool
    """The data contains the outcome, so it can be fitted and scored."""
    panel: Ints | None = None
    """If the unit is a person: (max tasks, people) task indices, padded with −1."""
    identification_hints: Mapping[str, str] = field(default_factory=dict)
    """By parameter name, the explanation to show if that parameter is not identified."""
    missing_outcome_message: str = (
        "The data has no outcome, so it can only be predicted. Give `choice`."
    )
    """The error message for fitting or scoring when `has_outcome` is false."""
    censored: Bools | None = None
    """(tasks,): whether only a bound on the outcome is observed."""
    dispersion_parameter: str | None = None
    """The name of a least-squares sigma, whose bias the `hessian` covariance corrects."""
    first_stage_influences: Floats | None = None
    """(tasks, L): each task's influence on a first stage that was estimated from this data."""

    @property
    def parameter_names(self) -> list[str]:
        """The names of all parameters, free and fixed."""
        return [parameter.name for parameter in self.problem.parameters]

    @property
    def unit_map(self) -> UnitMap:
        """The map between the tasks of `data` and the units of `problem`."""
        return UnitMap(self.data.sample, self.panel)

    def require_outcome(self) -> None:
        """Raise a `ChoiceError` if the data has no outcome."""
        if not self.has_outcome:
            raise ChoiceError(self.missing_outcome_message)

    def with_arrays(
        self, arrays: Arrays, constants: Mapping[str, AnyArray] | None = None
    ) -> "BoundModel":
        """Return a copy whose problem has these `arrays` and `constants` added or replaced."""
        problem = replace(
            self.problem,
            arrays={**self.problem.arrays, **arrays},
            constants={**self.problem.constants, **(constants or {})},
        )
        return replace(self, problem=problem)
