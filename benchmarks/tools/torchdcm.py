import operator
from functools import reduce

from torchdcm import Beta, ChoiceDataset, MultinomialLogit, NestedLogit, UtilitySpec

VERSIONS = ["torchdcm", "torch"]
COMPILES = True
"""Its first call loads much of torch, so it must not stand in for a warm one."""


def _build_inputs(frame, spec):
    frame = frame.astype({"alternative": str})
    columns = {"obs_id": "task", "alt_id": "alternative", "choice": "choice"}
    data = ChoiceDataset.from_long(frame, **columns, variables=spec["attributes"])
    utility = UtilitySpec()
    for label in frame["alternative"].unique():
        utility.utility(label, reduce(operator.add, (Beta(x) * x for x in spec["attributes"])))
    return utility, data


def _build_answer(fit):
    assert (fit.bse > 0).all()
    return {"params": dict(zip(fit.param_names, fit.values.tolist(), strict=True))}


def prepare_conditional(frame, spec):
    utility, data = _build_inputs(frame, spec)
    return lambda: _build_answer(MultinomialLogit(utility).fit(data))


def prepare_nested(frame, spec):
    utility, data = _build_inputs(frame, spec)
    nests = {name: [*map(str, members)] for name, members in spec["nests"].items()}

    def run_once():
        params = _build_answer(NestedLogit(utility, nests).fit(data))["params"]
        return {"params": {f"lambda:{k}" if k in nests else k: x for k, x in params.items()}}

    return run_once
