"""The statuses with which a replication enters an average, and notes about the others."""

import pandas as pd

USABLE_STATUSES = ("converged", "separated")
"""A fit with one of these is at an optimum or at its limit. Any other has no estimate."""


def format_status_counts(status: pd.Series) -> str:
    """Return text such as `95 converged, 5 separated`."""
    return ", ".join(f"{count:,} {name}" for name, count in status.value_counts().items())


def describe_excluded_fits(status: pd.Series) -> list[str]:
    """Return a note if any fit has no estimate, for a study that excludes such fits."""
    return _describe_failures(
        status, "They are kept with their status, and excluded from means, errors and intervals."
    )


def describe_failed_splits(status: pd.Series) -> list[str]:
    """Return a note if any fit has no estimate, for a holdout study, which includes such fits."""
    return _describe_failures(
        status,
        "Each is scored where its solver stopped, with 0 for a term that its training tasks lack, "
        "and is included in the means. A mean is blank if one of its splits has no score.",
    )


def _describe_failures(status: pd.Series, treatment: str) -> list[str]:
    """Return the count of fits without an estimate followed by `treatment`; empty if none."""
    failed = status[~status.isin(USABLE_STATUSES)]
    if failed.empty:
        return []
    counts = format_status_counts(failed)
    return [f"{len(failed):,} of {len(status):,} fits have no estimate ({counts}). {treatment}"]
