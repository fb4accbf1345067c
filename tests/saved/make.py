"""Write the present format's sample files, which every later version must go on opening.

Run `python tests/saved/make.py` once for each new version of the format. Never edit the files of
a version that has been released.
"""

import json
from pathlib import Path

import jaxchoice as jc
from jaxchoice.serialization.archive import FORMAT_VERSION

MODEL = jc.Logit("invc + bs(invt, df=4) | company", bounds={"invc": (None, 0)})


def travellers(where=None):
    frame = jc.datasets.travel_mode().frame
    frame = frame.assign(company=(frame["psize"] > 1).map({False: "alone", True: "group"}))
    columns = {"task": "individual", "alternative": "mode", "choice": "choice"}
    return jc.ChoiceData.from_long(frame, **columns, where=where)


def few_travellers():
    """So few that levels and knots learned from them would differ from the fit's."""
    return travellers("individual <= 9 and psize == 1")


def answers(results):
    """What the files must still give."""
    fit, boot, study = (results[name] for name in ("fit", "bootstrap", "fit_or_hit"))
    arrays = {
        "probabilities": fit.predict(few_travellers()),
        "std_errors": fit.std_errors,
        "intervals": boot.intervals(),
        "weights": boot.weights(1)[:20],
        "frontier": study.frontier.table["hit_rate"],
        "held_out": study.holdout.means["test_accuracy"],
        "lasso": results["penalty_path"].fit.predict(few_travellers()),
    }
    return {name: getattr(values, "values", values).tolist() for name, values in arrays.items()}


if __name__ == "__main__":
    data = travellers()
    results = {
        "fit": MODEL.fit(data),
        "bootstrap": jc.bootstrap(MODEL, data, replications=5),
        "fit_or_hit": jc.fit_or_hit(MODEL, data, replications=3, blends=[0, 0.5]),
        "penalty_path": jc.penalty_path(MODEL, data, strengths=[0.1, 0.01], folds=3),
    }
    folder = Path(__file__).parent / f"version_{FORMAT_VERSION}"
    folder.mkdir(exist_ok=True)
    for name, result in results.items():
        result.save(folder / f"{name}.jaxchoice")
    (folder / "answers.json").write_text(json.dumps(answers(results)) + "\n")
