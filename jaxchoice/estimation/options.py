"""The validated keywords of `Model.fit`."""

from dataclasses import dataclass

from jaxchoice.optimize.minibatch import Minibatch
from jaxchoice.optimize.objectives import ObjectiveSpec, Penalty


@dataclass(frozen=True, eq=False, kw_only=True)
class FitOptions:
    """What an estimator receives besides the model and its data. See `Model.fit`."""

    objective_spec: ObjectiveSpec
    penalty: Penalty | None
    covariance: str | None
    solver: Minibatch | None
    device: str | None
    seed: int
