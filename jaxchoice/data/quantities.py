"""Continuous consumption: the quantities, prices and budgets of `ChoiceData`.

Quantities are an outcome. Prices and budgets stay expressions, so that they follow `assign`.
"""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, TypeVar

import numpy as np

from jaxchoice.arrays import Floats, find_tasks_with_any
from jaxchoice.data.choice_sets import ChoiceSets
from jaxchoice.data.expression import Name, Node
from jaxchoice.data.validation import Fault, make_missing_fault
from jaxchoice.errors import ChoiceError, format_list
from jaxchoice.io.columns import to_key

Data = TypeVar("Data", bound=ChoiceSets)

BUDGET_TOLERANCE = 1e-6
"""Expenditure within this share of the budget equals it, up to rounding."""
EXPENDITURE_COLUMN = "total_expenditure"
"""The column that holds the observed expenditure, which is the budget if none is given."""


@dataclass(frozen=True)
class Consumption:
    """The `quantity`, `price` and `budget` keywords of a constructor."""

    quantity: Any = None
    price: Any = None
    budget: Any = None

    def validate_keywords(self, outcome_keywords: Sequence[str], opt_out: Hashable | None) -> None:
        """Refuse keywords that contradict each other."""
        if self.quantity is not None and outcome_keywords:
            raise ChoiceError(f"Give only one of {format_list([*outcome_keywords, 'quantity'])}.")
        if not isinstance(self.budget, str | Real | None):
            raise ChoiceError(
                f"`budget` must be an expression or a number, not {self.budget!r:.80}."
            )
        if self.quantity is not None and opt_out is not None and self.budget is None:
            raise ChoiceError(
                "With `quantity`, `opt_out` names the outside good, whose quantity is the rest of "
                "the budget. Give `budget` too."
            )
        if self.price is not None and self.quantity is None and self.budget is None:
            raise ChoiceError(
                "`price` is the unit price of a `quantity`, and needs `quantity` or `budget`. "
                "In a discrete choice, a price is an ordinary attribute."
            )

    def build_price_attribute(
        self, attributes: Mapping[str, Any], label_by_code: Mapping[Hashable, Hashable]
    ) -> dict[str, Any]:
        """Return the attribute of wide data that holds the prices, with 1 for an omitted good."""
        if not _is_by_good(self.price):
            return {}
        name = _name_price_attribute(self.price, attributes)
        if not isinstance(self.price, Mapping):
            return {name: self.price}
        named = set(map(to_key, self.price))
        omitted = [x for code, x in label_by_code.items() if not {to_key(code), to_key(x)} & named]
        return {name: dict.fromkeys(omitted, "1") | dict(self.price)}


def _is_by_good(price: object) -> bool:
    """Return whether `price` is a pattern or a dict, as opposed to one expression."""
    return isinstance(price, Mapping) or (isinstance(price, str) and "{}" in price)


def _name_price_attribute(price: object, attributes: Mapping[str, Any]) -> str:
    """Return "price", unless `attributes` gives that name to something else."""
    return "price" if attributes.get("price", price) == price else "unit_price"


def has_consumption(data: ChoiceSets) -> bool:
    """Return whether the data was built with `quantity` or `budget`."""
    return bool(data.layout.keys() & {"quantity", "budget"})


def parse_price(data: ChoiceSets) -> Node:
    """Return the expression of the unit prices."""
    price = data.layout.get("price", "1")
    if _is_by_good(price):
        return Name(_name_price_attribute(price, data.layout.get("attributes", {})))
    return data.parse_expression(price)


def parse_budget(data: ChoiceSets) -> Node:
    """Return the expression of the budget."""
    return data.parse_expression(data.layout.get("budget", EXPENDITURE_COLUMN))


def read_prices(data: ChoiceSets, faults: list[Fault]) -> Floats:
    """Return the prices (slots, tasks), with 1 for the outside good and in invalid cells."""
    prices = np.where(data.cell_mask, data.evaluate_numbers(parse_price(data)), 1.0)
    is_valid = np.isfinite(prices) & (prices > 0)
    is_missing = find_tasks_with_any(np.isnan(prices))
    is_invalid = find_tasks_with_any(~is_valid) & ~is_missing
    faults.append(make_missing_fault(is_missing, "price"))
    faults.append(Fault(is_invalid, "A `price` is not a positive number", "Correct it"))
    return np.where(is_valid, prices, 1.0)


def read_budgets(data: ChoiceSets, faults: list[Fault]) -> Floats:
    """Return the budgets (tasks,), with NaN where one is invalid."""
    cells = np.broadcast_to(data.evaluate_numbers(parse_budget(data)), data.codes.shape)
    mask = data.cell_mask
    budgets: Floats = np.take_along_axis(cells, mask.argmax(axis=0)[None], axis=0)[0]
    is_missing = np.isnan(budgets)
    varies = find_tasks_with_any(mask & (cells != budgets)) & ~is_missing
    is_valid = np.isfinite(budgets) & (budgets > 0)
    faults += [
        make_missing_fault(is_missing, "budget"),
        Fault(varies, "The `budget` varies within a task", "Give the same one on every row"),
        Fault(~is_valid & ~is_missing, "The `budget` is not a positive number", "Correct it"),
    ]
    return np.where(is_valid, budgets, np.nan)


def add_quantities(data: Data, values: Floats, faults: list[Fault]) -> Data:
    """Return `data` with the validated quantities `values` (slots, tasks) as its outcome."""
    is_inside = data.codes != data.opt_out_index
    quantities = np.nan_to_num(values, posinf=-1.0, neginf=-1.0) * is_inside
    has_missing = find_tasks_with_any(np.isnan(values) & data.cell_mask)
    has_negative = find_tasks_with_any(quantities < 0)
    has_unavailable = find_tasks_with_any((quantities > 0) & ~data.available)
    cell_faults = [
        make_missing_fault(has_missing, "quantity"),
        Fault(has_negative, "A `quantity` is negative or infinite", "Correct it"),
        Fault(has_unavailable, "An unavailable good has a quantity", "Correct one of the two"),
    ]
    expenditures = (quantities * read_prices(data, cell_faults)).sum(axis=0)
    if "budget" in data.layout:
        total_fault = find_overspent_budgets(expenditures, read_budgets(data, cell_faults))
    else:
        remedy = "Exclude those tasks, or give a `budget`, whose rest is an outside good"
        total_fault = Fault(expenditures == 0, "Nothing is consumed", remedy)
        data = data.with_columns({EXPENDITURE_COLUMN: expenditures})
    faults += [*cell_faults, total_fault.restrict_to(~_merge_masks(cell_faults))]
    return data.replace_fields(outcome={**data.outcome, "quantity": quantities})


def find_overspent_budgets(expenditures: Floats, budgets: Floats) -> Fault:
    """Return the fault of tasks whose expenditure exceeds their budget."""
    return Fault(
        expenditures > budgets * (1 + BUDGET_TOLERANCE),
        "The `budget` is overspent",
        "The sum of `price` times `quantity` must not exceed it: check their units",
    )


def _merge_masks(faults: Collection[Fault]) -> Any:
    """Return the mask of the tasks that have any of `faults`."""
    return np.logical_or.reduce([fault.tasks for fault in faults])
