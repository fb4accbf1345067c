"""Data requirements of the choice models other than the logit."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

from jaxchoice.core.bound_model import BoundModel
from jaxchoice.data.choices import ChoiceData
from jaxchoice.design.state import State
from jaxchoice.errors import ChoiceError
from jaxchoice.models.assembly import mark_unfittable
from jaxchoice.models.choice.base import ChoiceModel


def require_full_choice_sets(data: ChoiceData, title: str) -> None:
    """Refuse sampled choice sets, whose correction is valid only for a logit."""
    if "correction" in data.outcome:
        raise ChoiceError(
            f"The correction for sampled alternatives holds for a logit, not for a {title}. "
            "Give it the full choice sets, or use jc.Logit."
        )


@dataclass(frozen=True, eq=False)
class ExtendedOutcomeModel(ChoiceModel):
    """A model fitted to more than first choices. Once fitted, it also scores first choices."""

    outcome_keyword: ClassVar[str]
    """The keyword of `from_long` that gives the additional outcome."""

    declares_shift_invariance = True

    def build_bound_model(self, data: ChoiceData, state: State, **options: Any) -> BoundModel:
        """Bind to the data, which can be fitted only if it has the additional outcome."""
        bound_model = super().build_bound_model(data, state, **options)
        assert isinstance(bound_model.data, ChoiceData)
        assert bound_model.outcomes is not None
        if (cells := bound_model.data.outcome.get(self.outcome_keyword)) is not None:
            return replace(
                bound_model,
                outcomes=replace(
                    bound_model.outcomes, extra_outcomes={self.outcome_keyword: cells}
                ),
            )
        reason = (
            f"{self.title} needs data built with `{self.outcome_keyword}=`. "
            "For first choices alone, use jc.Logit."
        )
        return replace(bound_model, problem=mark_unfittable(bound_model.problem, reason))
