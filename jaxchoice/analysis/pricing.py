"""The prices that maximize the profit of one product or of a product line."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxchoice.analysis.checks import bind_full_choice_sets, require_calibrated, to_list
from jaxchoice.analysis.columns import ColumnEditor, get_category_levels
from jaxchoice.analysis.markets import build_forecast_tasks, convert_given
from jaxchoice.analysis.shares import ShareRule, compute_share_errors, enumerate_shares
from jaxchoice.arrays import Floats
from jaxchoice.backend.devices import limit_blas_threads
from jaxchoice.core.bound_model import BoundModel
from jaxchoice.data.choices import ChoiceData
from jaxchoice.errors import ChoiceError, format_list, suggest_nearest
from jaxchoice.io.columns import to_key
from jaxchoice.report.summary import Summary
from jaxchoice.results.fit import Fit
from jaxchoice.results.result import Result

GRID_SIZE = 21
MAX_PRODUCTS = 20
MAX_SWEEPS = 20


@dataclass(frozen=True, eq=False, repr=False)
class OptimalPrice(Result):
    """The result of `optimize_price`.

    Attributes
    ----------
    table : DataFrame
        By product: `price`, `share`, the share's `std_error`, and the search's `lower_bound` and
        `upper_bound`.
    profit, profit_std_error : float
        Σ (price − unit cost) × share, per task. The errors hold the prices fixed.
    curves : DataFrame
        The total `profit` along each `product`'s `price`, with the others at their optimum.
    """

    table: pd.DataFrame
    profit: float
    profit_std_error: float
    curves: pd.DataFrame

    @property
    def price(self) -> Any:
        """The optimal price; for a line, a Series by product."""
        return self._get_column("price")

    @property
    def share(self) -> Any:
        """The share at the optimal prices; for a line, a Series by product."""
        return self._get_column("share")

    def _get_column(self, name: str) -> Any:
        """Return a column of `table`, as a number if there is one product."""
        return float(self.table[name].iloc[0]) if len(self.table) == 1 else self.table[name]

    def summary(self) -> Summary:
        """Return the profit and the prices, with a note on any price at a bound."""
        facts = {"Profit per task": self.profit, "Standard error": self.profit_std_error}
        is_at_bound = self.table[["lower_bound", "upper_bound"]].eq(self.table["price"], axis=0)
        notes = []
        if products := self.table.index[is_at_bound.any(axis=1)].tolist():
            notes.append(
                f"The price of {format_list(products)} is at a bound of the search, so the profit "
                "may be higher beyond it."
            )
        return Summary("Optimal prices", facts, {"Prices": self.table}, notes)

    def plot(self) -> Any:
        """Return a matplotlib figure of the profit along each product's price."""
        from jaxchoice.report.appraisal_plots import plot_profits

        return plot_profits(self.curves, self.table["price"].to_dict())


@limit_blas_threads()
def optimize_price(
    fit: Fit,
    market: Any,
    product: Any,
    column: str,
    unit_cost: float | Mapping[Hashable, float] = 0,
    *,
    bounds: Sequence[float] | Mapping[Hashable, Sequence[float]] | None = None,
    given: Any = None,
    rule: str = "probability",
    product_error: float | None = None,
    device: str | None = None,
) -> OptimalPrice:
    """Maximize Σ (price − unit cost) × share over the prices of some products.

    The other products keep their prices. A grid finds the highest of several peaks along each
    price, and a local search refines it. A categorical price takes only its fitted levels.

    Parameters
    ----------
    fit : Fit
        The result of `Model.fit` or `Model.with_params`.
    market : ChoiceData, table, path or list of dict
        The tasks, as in `shares`. A product has one price in all of them.
    product : label or list of labels
        The product, or the line of up to 20 products whose total profit is maximized.
    column : str
        The price's column.
    unit_cost : float or dict, default 0
        The cost of one unit, or costs by product.
    bounds : (lower, upper) or dict, optional
        The range of prices, or ranges by product. By default, that of the fitted data.
    given, rule, product_error, device
        As in `shares`.

    Returns
    -------
    OptimalPrice

    Raises
    ------
    ChoiceError
        If the model does not read `column`, or there are no `bounds` and the fit has no range.

    Examples
    --------
    >>> data = jc.datasets.travel_mode()
    >>> fit = jc.Logit("invc + invt + ttme").fit(data)
    >>> round(jc.optimize_price(fit, data, "train", "invc", unit_cost=20).price)
    144
    """
    require_calibrated(fit, "Optimal prices")
    share_rule = ShareRule.create(fit, rule, product_error, convert_given(fit, given), device)
    data = bind_full_choice_sets(fit, build_forecast_tasks(fit, market, share_rule.given))[0].data
    if not isinstance(data, ChoiceData) or not fit.model.has_alternatives:
        raise ChoiceError(f"Optimal prices need a choice among products, not {fit.model.title}.")
    indices = _find_products(data, product)
    labels = [data.alternatives[index] for index in indices]
    used = data.origins.find_inputs(fit.model.list_used_columns(data))
    if column not in used:
        raise ChoiceError(f"The model reads no {column!r}. {suggest_nearest(column, used)}")
    costs = _read_by_product("unit_cost", unit_cost, labels, ())
    levels = get_category_levels(fit, data, column)
    grids = _build_grids(fit, column, bounds, labels, levels)

    def bind_prices(prices: Floats) -> tuple[BoundModel, Floats]:
        """Bind the fit to the market at these prices."""
        values = np.broadcast_to(data.get_numbers(column), data.codes.shape)
        for index, price in zip(indices, prices, strict=True):
            values = np.where(data.codes == index, price, values)
        return fit.bind(ColumnEditor(data, column, None).replace_column(values))

    def compute_profit(prices: Floats) -> float:
        """Return the profit per task."""
        bound_model, point = bind_prices(prices)
        enumeration = share_rule.create_enumeration(bound_model, point, None)[0]
        return float(enumeration.compute_means_at(point[None])[0, 0, indices] @ (prices - costs))

    is_smooth = rule != "first_choice"
    prices, curves = _maximize_profit(compute_profit, grids, not levels, is_smooth)
    rows = enumerate_shares(share_rule, *bind_prices(prices), None).to_numpy()[indices]
    rows = np.vstack([rows, (prices - costs) @ rows])
    errors = compute_share_errors(share_rule, rows[:, 1:])
    columns = {
        "price": prices,
        "share": rows[:-1, 0],
        "std_error": errors[:-1],
        "lower_bound": [grid[0] for grid in grids],
        "upper_bound": [grid[-1] for grid in grids],
    }
    frames = [
        pd.DataFrame({"product": label, "price": grid, "profit": curve})
        for label, grid, curve in zip(labels, grids, curves, strict=True)
    ]
    table = pd.DataFrame(columns, pd.Index(labels, name="product"))
    profit = float(rows[-1, 0])
    return OptimalPrice(table, profit, float(errors[-1]), pd.concat(frames, ignore_index=True))


def _find_products(data: ChoiceData, product: Any) -> list[int]:
    """Return the distinct indices in `data.alternatives` of the products that are priced."""
    indices = list(dict.fromkeys(map(data.get_alternative_index, to_list(product))))
    if not 0 < len(indices) <= MAX_PRODUCTS:
        raise ChoiceError(f"`product` must name 1 to {MAX_PRODUCTS} products, not {len(indices)}.")
    is_priced = data.sum_by_alternative(data.cell_mask) > 0
    if unpriced := [data.alternatives[index] for index in indices if not is_priced[index]]:
        raise ChoiceError(f"The market offers no {format_list(unpriced)} at a price. Add it.")
    return indices


def _read_by_product(name: str, value: Any, labels: list[Any], shape: tuple[int, ...]) -> Floats:
    """Return (products, *shape) finite numbers, from one value or from values by product."""
    values = [value] * len(labels)
    if isinstance(value, Mapping | pd.Series):
        by_key = {to_key(label): x for label, x in value.items()}
        values = [by_key.get(to_key(label)) for label in labels]
    try:
        array = np.array(values, dtype=float)
    except (TypeError, ValueError):
        array = np.array(np.nan)
    if array.shape != (len(labels), *shape) or not np.isfinite(array).all():
        expected = "a finite (lower, upper)" if shape else "a finite number"
        raise ChoiceError(
            f"`{name}` must be {expected}, or a dict with one for each of {format_list(labels)}."
        )
    return array


def _build_grids(
    fit: Fit, column: str, bounds: Any, labels: list[Any], levels: list[str]
) -> list[Floats]:
    """Return each product's increasing candidate prices."""
    values = np.sort(pd.to_numeric(levels, errors="coerce")).astype(float)
    if np.isnan(values).any():
        raise ChoiceError(f"The levels of {column!r} are not numbers, so they give no profit.")
    if bounds is None:
        bounds = values[[0, -1]] if levels else fit.facts.get("ranges", {}).get(column)
    if bounds is None:
        raise ChoiceError(f"This fit records no range of {column!r}. Give bounds=(lower, upper).")
    grids = []
    for lower, upper in _read_by_product("bounds", bounds, labels, (2,)):
        grid = np.linspace(lower, upper, GRID_SIZE)
        grids.append(values[(values >= lower) & (values <= upper)] if levels else grid)
        if lower > upper or not len(grids[-1]):
            raise ChoiceError(f"No price is within the bounds from {lower:g} to {upper:g}.")
    return grids


def _maximize_profit(
    compute_profit: Callable[[Floats], float],
    grids: list[Floats],
    is_continuous: bool,
    is_smooth: bool,
) -> tuple[Floats, list[Floats]]:
    """Return the best prices, and the profits on each grid with the other prices at their best."""
    lower, upper = np.array([grid[[0, -1]] for grid in grids]).T
    prices = np.array([grid[len(grid) // 2] for grid in grids])
    profit = -np.inf
    if len(grids) > 1:  # The prices of a line are complements, so they first move together.
        ranks = np.linspace(0, 1, GRID_SIZE)
        starts = [np.array([x[round(rank * (len(x) - 1))] for x in grids]) for rank in ranks]
        prices = max(starts, key=compute_profit)
    for _ in range(MAX_SWEEPS):
        previous_profit = profit
        curves = []
        for index, grid in enumerate(grids):
            points = np.where(np.arange(len(grids)) == index, grid[:, None], prices)
            curves.append(np.array([compute_profit(x) for x in points]))
            if curves[-1].max() > profit:
                profit = curves[-1].max()
                prices = points[curves[-1].argmax()]
        if profit == previous_profit:
            break
        if is_continuous:
            refined = _refine_prices(compute_profit, prices, lower, upper, is_smooth)
            if (refined_profit := compute_profit(refined)) > profit:
                profit = refined_profit
                prices = refined
        if len(grids) == 1:
            break
    return prices, curves


def _refine_prices(
    compute_profit: Callable[[Floats], float],
    prices: Floats,
    lower: Floats,
    upper: Floats,
    is_smooth: bool,
) -> Floats:
    """Search locally from `prices`, in units of one grid step and of the profit there."""
    from scipy.optimize import minimize

    steps = np.where(upper > lower, upper - lower, 1.0) / (GRID_SIZE - 1)
    scale = abs(compute_profit(prices)) or 1.0
    limits = np.column_stack([lower - prices, upper - prices]) / steps[:, None]
    options: Any = {"ftol": 1e-13, "gtol": 1e-9, "eps": 1e-7}
    if not is_smooth:
        directions = np.diag(np.where(prices < upper, 0.5, -0.5))
        options = {"initial_simplex": np.vstack([0 * prices, directions])}
    result = minimize(
        lambda x: -compute_profit(prices + steps * x) / scale,
        0 * prices,
        method="L-BFGS-B" if is_smooth else "Nelder-Mead",
        bounds=limits,
        options=options,
    )
    return np.asarray((prices + steps * result.x).clip(lower, upper))
