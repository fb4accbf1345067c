import operator
from functools import reduce

import larch
from larch import P, X

VERSIONS = ["larch"]
COMPILES = True


def prepare_nested(frame, spec):
    """Its Numba engine and default optimiser. Its alternatives are numbered from 1."""
    table = frame.assign(alternative=frame["alternative"] + 1).set_index(["task", "alternative"])
    data = larch.Dataset.construct.from_idca(table.astype(float))

    def run_once():
        model = larch.Model(data, compute_engine="numba")
        model.utility_ca = reduce(operator.add, (P(x) * X(x) for x in spec["attributes"]))
        model.choice_ca_var = "choice"
        model.availability_any = True
        for name, members in spec["nests"].items():
            model.graph.new_node(parameter=f"lambda:{name}", children=[k + 1 for k in members])
        model.set_cap(20)
        model.maximize_loglike(quiet=True, stderr=True, options={"ftol": 1e-12})
        assert (model.pstderr > 0).all()
        return {"params": dict(zip(map(str, model.pnames), model.pvals, strict=True))}

    return run_once
