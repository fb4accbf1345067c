"""A conditional inference tree for a nominal outcome.

The method is that of Hothorn, Hornik and Zeileis (2006), "Unbiased recursive partitioning", with
the defaults of R's partykit: quadratic statistics, and p-values adjusted for the features tested.
"""

# scikit-learn names the feature matrix `X`.
# ruff: noqa: N803

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxchoice.arrays import AnyArray, Bools, Floats, Ints
from jaxchoice.errors import ChoiceError, require_count, require_extra
from jaxchoice.sklearn.tree_splits import compute_association, find_best_split, tabulate_classes

with require_extra("ml", "ConditionalTree"):
    from scipy.stats import chi2
    from sklearn.base import BaseEstimator, ClassifierMixin
    from sklearn.utils.validation import check_is_fitted

MAX_FEATURE_ATTEMPTS = 2
"""The number of significant features tried at a node, if the best has no admissible split."""


@dataclass(eq=False)
class _Node:
    """One node of the tree. A leaf has no children and a `feature_index` of −1."""

    class_shares: Floats
    weight: float
    depth: int
    feature_index: int = -1
    split: Any = None
    """The largest value that goes left, or a mask of the levels that go left."""
    p_value: float = np.nan
    children: tuple[int, ...] = ()

    def partition_rows(self, columns: list[AnyArray], rows: Ints) -> tuple[Ints, Ints]:
        """Return the indices among `rows` that go to the left child and to the right child."""
        values = columns[self.feature_index][rows]
        is_categorical = isinstance(self.split, np.ndarray)
        left_mask: Bools = self.split[values] if is_categorical else values <= self.split
        return rows[left_mask], rows[~left_mask]


class ConditionalTree(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A tree that splits on the feature most associated with the outcome, if it is significant.

    Text and categorical columns of a frame are split by subsets of their levels.

    Parameters
    ----------
    alpha : float, default 0.05
        A node is split if its smallest p-value, adjusted for the number of features, is below it.
    min_split : int, default 20
        The minimum number of cases in a node that is split.
    min_bucket : int, default 7
        The minimum number of cases on each side of a split.
    min_share : float, default 0.01
        The minimum share of a node's cases on each side of a split.
    max_depth : int, optional
        The maximum depth. The default is no limit.

    Examples
    --------
    >>> chosen = jc.datasets.travel_mode().frame.query("choice == 1")
    >>> tree = jc.ConditionalTree().fit(chosen[["hinc", "psize"]], chosen["mode"])
    >>> tree.table.loc[0, "feature"]
    'hinc'
    """

    accepts_categorical = True

    def __init__(
        self,
        alpha: float = 0.05,
        *,
        min_split: int = 20,
        min_bucket: int = 7,
        min_share: float = 0.01,
        max_depth: int | None = None,
    ) -> None:
        """Store the parameters without validating them, as scikit-learn requires."""
        self.alpha = alpha
        self.min_split = min_split
        self.min_bucket = min_bucket
        self.min_share = min_share
        self.max_depth = max_depth

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "ConditionalTree":
        """Grow the tree.

        Parameters
        ----------
        X : array or DataFrame of shape (rows, features)
            Numeric, text or categorical features.
        y : array of shape (rows,)
            The class labels.
        sample_weight : array of shape (rows,), optional
            The number of cases that each row represents.

        Returns
        -------
        ConditionalTree
            This tree.

        Raises
        ------
        ChoiceError
            If a parameter is out of range, the lengths differ, or `X` has missing values.
        """
        self._validate_parameters()
        frame = pd.DataFrame(X)
        weights = np.ones(len(frame)) if sample_weight is None else np.asarray(sample_weight, float)
        if not len(frame) == len(y) == len(weights) or not (weights.min() >= 0 < weights.sum()):
            raise ChoiceError("Give one outcome, and one weight of at least 0, for each row of X.")
        self.classes_, class_indices = np.unique(np.asarray(y), return_inverse=True)
        self.columns_ = frame.columns
        self.n_features_in_ = frame.shape[1]
        self.levels_ = [
            None if pd.api.types.is_numeric_dtype(column) else pd.Categorical(column).categories
            for _, column in frame.items()
        ]
        columns = self._encode_columns(frame)
        self.nodes_: list[_Node] = []
        queue: list[tuple[Ints, int]] = [(np.flatnonzero(weights), 0)]
        for rows, depth in queue:  # The queue grows as nodes are split.
            node_columns = [column[rows] for column in columns]
            node = self._build_node(node_columns, class_indices[rows], weights[rows], depth)
            self.nodes_.append(node)
            if node.feature_index >= 0:
                node.children = (len(queue), len(queue) + 1)
                queue += [(side, depth + 1) for side in node.partition_rows(columns, rows)]
        return self

    def _validate_parameters(self) -> None:
        """Raise if a constructor parameter is out of range."""
        if not 0 < self.alpha <= 1 or not 0 <= self.min_share <= 0.5:
            raise ChoiceError("`alpha` must be above 0 and at most 1, and `min_share` 0 to 0.5.")
        require_count("min_split", self.min_split)
        require_count("min_bucket", self.min_bucket)
        require_count("max_depth", self.max_depth or 0, minimum=0)

    def _encode_columns(self, frame: pd.DataFrame) -> list[AnyArray]:
        """Return numbers as floats and levels as indices, with −1 for an unseen level."""
        if not frame.columns.equals(self.columns_):
            raise ChoiceError("X must have the columns that the tree was fitted on, in that order.")
        columns = [
            column.to_numpy(float) if levels is None else levels.get_indexer(column)
            for (_, column), levels in zip(frame.items(), self.levels_, strict=True)
        ]
        if frame.isna().any(axis=None) or not all(np.isfinite(x).all() for x in columns):
            raise ChoiceError("X has missing or infinite values. Impute them, or drop those rows.")
        return columns

    def _build_node(
        self, columns: list[AnyArray], class_indices: Ints, weights: Floats, depth: int
    ) -> _Node:
        """Return the node of these rows, with a split if one is significant and admissible."""
        totals = np.bincount(class_indices, weights, len(self.classes_))
        node = _Node(totals / totals.sum(), float(totals.sum()), depth)
        if node.weight < self.min_split or depth == self.max_depth or totals.max() == node.weight:
            return node
        class_indices = (np.cumsum(totals > 0) - 1)[class_indices]
        tests = [compute_association(column, class_indices, weights) for column in columns]
        statistics, degrees = np.array(tests).reshape(-1, 2).T
        log_cdf = chi2.logcdf(statistics, degrees)
        log_cdf = log_cdf * np.count_nonzero(~np.isnan(log_cdf))  # Šidák's adjustment of 1 − p.
        min_weight = max(self.min_bucket, np.ceil(self.min_share * node.weight))
        for feature_index in np.lexsort((-statistics, -log_cdf))[:MAX_FEATURE_ATTEMPTS]:
            p_value = -np.expm1(log_cdf[feature_index])
            if not p_value < self.alpha:
                break
            levels = self.levels_[feature_index]
            level_count = None if levels is None else len(levels)
            values, table = tabulate_classes(columns[feature_index], class_indices, weights)
            node.split = find_best_split(values, table, min_weight, level_count)
            if node.split is not None:
                node.feature_index = int(feature_index)
                node.p_value = float(p_value)
                break
        return node

    def predict_proba(self, X: Any) -> Floats:
        """Return the class shares of each row's leaf. An unseen level takes the larger branch."""
        check_is_fitted(self)
        frame = pd.DataFrame(X)
        columns = self._encode_columns(frame)
        probabilities = np.empty((len(frame), len(self.classes_)))
        stack: list[tuple[int, Ints]] = [(0, np.arange(len(frame)))]
        while stack:
            node_index, rows = stack.pop()
            node = self.nodes_[node_index]
            if node.children:
                stack += zip(node.children, node.partition_rows(columns, rows), strict=True)
            else:
                probabilities[rows] = node.class_shares
        return probabilities

    def predict(self, X: Any) -> AnyArray:
        """Return the most frequent class of each row's leaf."""
        class_indices = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[class_indices])

    @property
    def table(self) -> pd.DataFrame:
        """One row per node: its `cases`, and a split's `feature`, `left` values and `p_value`."""
        check_is_fitted(self)
        rows = []
        for node in self.nodes_:
            row: dict[str, Any] = {"depth": node.depth, "cases": node.weight}
            if node.children:
                levels = self.levels_[node.feature_index]
                row["feature"] = self.columns_[node.feature_index]
                row["left"] = node.split if levels is None else levels[node.split[:-1]].tolist()
                row["p_value"] = node.p_value
                row["children"] = node.children
            rows.append(row | {"predicts": self.classes_[node.class_shares.argmax()]})
        return pd.DataFrame(rows).rename_axis("node")
