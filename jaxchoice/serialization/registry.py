"""The names under which classes and their fields appear in saved files and checkpoints.

Each key, and each word of an entry's `fields`, is part of the file format and never changes. If a
class is moved or renamed, edit its `import_path`. If a field is renamed, write it as
`stored_name=attribute_name`. A file can name only these classes, and never a module.
"""

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any


@dataclass(frozen=True)
class StoredClass:
    """A dataclass, imported on first use, and its stored fields in their stored order."""

    import_path: str
    """`Name` for an export of the package, or else `module:Name` relative to the package."""
    fields: str
    """Space-separated stored names, each optionally followed by `=attribute_name`."""

    @property
    def class_name(self) -> str:
        """The name of the class in the source code."""
        return self.import_path.rpartition(":")[2]

    @property
    def qualified_name(self) -> str:
        """The absolute import path, as `module:Name`."""
        return f"jaxchoice{'.' if ':' in self.import_path else ':'}{self.import_path}"

    @property
    def attributes(self) -> dict[str, str]:
        """The attribute name of each field, by stored name."""
        pairs = (word.partition("=") for word in self.fields.split())
        return {stored_name: attribute or stored_name for stored_name, _, attribute in pairs}

    def import_class(self) -> Any:
        """Import and return the class."""
        return resolve_name(self.qualified_name)


_MODEL = "fixed bounds start constraints"
_CHOICE = f"{_MODEL} utility base define scale scale_base"
_REGRESSION = f"{_MODEL} formula define"
_FIT = "model state parameters status objective penalty measures facts tables details"
_HYPOTHESIS = "name statistic df p_value details notes"
_SCHEME = "clusters seed"
_RANDOM = f"{_SCHEME} generator"

MODELS = {
    "BestWorst": StoredClass("BestWorst", f"{_CHOICE} method"),
    "BinaryLogit": StoredClass("BinaryLogit", f"{_REGRESSION} levels"),
    "BinaryProbit": StoredClass("BinaryProbit", f"{_REGRESSION} levels"),
    "Conjunctive": StoredClass("Conjunctive", f"{_REGRESSION} levels"),
    "ControlFunction": StoredClass("ControlFunction", f"{_MODEL} model endogenous"),
    "CrossNestedLogit": StoredClass("CrossNestedLogit", f"{_CHOICE} nests shared"),
    "Custom": StoredClass("Custom", f"{_CHOICE} function params columns returns generic"),
    "Disjunctive": StoredClass("Disjunctive", f"{_REGRESSION} levels"),
    "Duration": StoredClass("Duration", f"{_REGRESSION} event distribution"),
    "HierarchicalBayes": StoredClass(
        "HierarchicalBayes",
        f"{_MODEL} model random covariates prior chains warmup samples draws marginal",
    ),
    "Hybrid": StoredClass("Hybrid", f"{_MODEL} model latent indicators draws draw_seed"),
    "LatentClass": StoredClass("LatentClass", f"{_MODEL} model classes membership shared starts"),
    "Linear": StoredClass("Linear", _REGRESSION),
    "Logit": StoredClass("Logit", _CHOICE),
    "MDCEV": StoredClass("MDCEV", f"{_CHOICE} profile outside draws"),
    "Mixed": StoredClass(
        "Mixed",
        f"{_MODEL} model random correlated draws method draw_seed wtp starts intra intra_draws",
    ),
    "NestedLogit": StoredClass("NestedLogit", f"{_CHOICE} nests shared"),
    "OrderedLogit": StoredClass("OrderedLogit", f"{_REGRESSION} levels"),
    "OrderedProbit": StoredClass("OrderedProbit", f"{_REGRESSION} levels"),
    "Probit": StoredClass("Probit", f"{_CHOICE} draws"),
    "RankedLogit": StoredClass("RankedLogit", _CHOICE),
    "Regret": StoredClass("Regret", f"{_CHOICE} mu"),
    "SubsetConjunctive": StoredClass("SubsetConjunctive", f"{_REGRESSION} levels at_least"),
    "Tobit": StoredClass("Tobit", f"{_REGRESSION} lower upper"),
    "Truncated": StoredClass("Truncated", f"{_REGRESSION} lower upper"),
}
"""The command line offers these as `--model`."""

PENALTIES = {
    "ElasticNet": StoredClass("ElasticNet", "strength l1_ratio"),
    "Lasso": StoredClass("Lasso", "strength"),
    "Ridge": StoredClass("Ridge", "strength"),
}
"""The command line offers these as `--penalty`."""

RESULTS = {
    "Bootstrap": StoredClass(
        "studies.bootstrap:Bootstrap", "fit params points status out_of_bag weights provenance"
    ),
    "Calibration": StoredClass("analysis.calibration:Calibration", "table"),
    "Comparison": StoredClass("analysis.comparison:Comparison", "table reversals"),
    "Crosstab": StoredClass("analysis.crosstab:Crosstab", "counts shares flags"),
    "Derived": StoredClass(
        "results.derived:Derived", "name estimate std_error degrees draws expands_percentiles"
    ),
    "Estimates": StoredClass(
        "analysis.estimates:Estimates",
        "title estimates std_errors degrees notes totals total_std_errors",
    ),
    "ExperimentalDesign": StoredClass(
        "experiments.result:ExperimentalDesign",
        "frame d_error parameters balance overlap dominated unidentified opt_out draw_count",
    ),
    "Fit": StoredClass("Fit", f"{_FIT} uncertainty draws"),
    "FitOrHit": StoredClass("studies.fit_or_hit:FitOrHit", "frontier holdout provenance"),
    "Frontier": StoredClass("studies.frontier:Frontier", "table params status provenance"),
    "Holdout": StoredClass(
        "studies.scores:Holdout",
        "table overlap weights varied provenance unlike other_outcome averages_all_splits",
    ),
    "Hypothesis": StoredClass("results.hypothesis:Hypothesis", _HYPOTHESIS),
    "Linearity": StoredClass("analysis.linearity:Linearity", f"{_HYPOTHESIS} column table fit"),
    "MonteCarlo": StoredClass(
        "studies.recovery:MonteCarlo", "table params std_errors scores status level provenance"
    ),
    "ObjectiveSelection": StoredClass(
        "studies.objective_selection:ObjectiveSelection",
        "objective fit measure score std_error table provenance",
    ),
    "OptimalPrice": StoredClass(
        "analysis.pricing:OptimalPrice", "table profit profit_std_error curves"
    ),
    "PenaltyPath": StoredClass(
        "studies.penalty_path:PenaltyPath",
        "table params deviations status criterion strength fit provenance",
    ),
    "Posterior": StoredClass("results.posterior:Posterior", f"{_FIT} uncertainty draws"),
    "Roc": StoredClass("analysis.classification:Roc", "areas table"),
    "SideBySide": StoredClass(
        "results.side_by_side:SideBySide", "fits stars statistic labels order measures level"
    ),
    "SurvivalCurves": StoredClass("analysis.survival:SurvivalCurves", "survival hazard"),
    "SwaitLouviere": StoredClass(
        "analysis.swait_louviere:SwaitLouviere", "tastes scale pooled scaled"
    ),
    "TermSelection": StoredClass(
        "studies.term_selection:TermSelection", "terms fit criterion table included provenance"
    ),
}
"""The API page documents these."""

COMPONENTS = {
    "Bayesian": StoredClass("studies.resampling:Bayesian", _RANDOM),
    "Blend": StoredClass("Blend", "a"),
    "Clusters": StoredClass("data.sample:Clusters", "of_task within copies stratum"),
    "Covariance": StoredClass(
        "results.covariance:Covariance",
        "kind matrix bread degrees clusters sandwich flat points has_few_clusters "
        "expands_percentiles imputed_parameters",
    ),
    "Folds": StoredClass("studies.resampling:Folds", f"{_RANDOM} folds"),
    "Given": StoredClass("studies.resampling:Given", f"{_SCHEME} test"),
    "HitRate": StoredClass("HitRate", "search exact timeout"),
    "Minibatch": StoredClass("Minibatch", "optimiser size epochs polish"),
    "NestedFolds": StoredClass(
        "studies.objective_selection:NestedFolds", "clusters seed folds fold_count"
    ),
    "Resample": StoredClass("studies.resampling:Resample", f"{_RANDOM} stratified lonely"),
    "Reweighted": StoredClass("studies.resampling:Reweighted", f"{_SCHEME} weights"),
    "Rival": StoredClass("Rival", "classifier features outcome"),
    "Split": StoredClass("studies.resampling:Split", f"{_RANDOM} share"),
    "SplitWithin": StoredClass("studies.resampling:SplitWithin", f"{_RANDOM} share last order"),
    "Weights": StoredClass(
        "studies.resampling:Weights",
        "scheme replications sampling=count_factors places=task_indices tasks=task_count",
    ),
}

STORED_CLASSES = MODELS | PENALTIES | RESULTS | COMPONENTS


def find_stored_name(cls: type) -> str | None:
    """Return the stored name of exactly this class, or None if it is not registered."""
    for stored_name, entry in STORED_CLASSES.items():
        if entry.class_name == cls.__name__ and entry.import_class() is cls:
            return stored_name
    return None


def get_stored_form(value: object) -> tuple[str, dict[str, Any]] | None:
    """Return the stored name of `value`'s class and its fields by stored name, if registered."""
    stored_name = find_stored_name(type(value))
    if stored_name is None:
        return None
    attributes = STORED_CLASSES[stored_name].attributes
    return stored_name, {name: getattr(value, attribute) for name, attribute in attributes.items()}
