"""The commands, and the options that `--help` lists.

Any other option of `fit` and `predict` is passed on as a Python keyword. These tables exist so that
`--help` imports no model, and to give the options with structured values their own syntax.
"""

from typing import NamedTuple, TypeAlias

from jaxchoice.cli.parsers import (
    Parser,
    make_mapping_parser,
    parse_any,
    parse_by_alternative,
    parse_levels,
    parse_list,
    parse_literal,
    parse_literal_list,
    parse_name_or_list,
    parse_text,
)

Options: TypeAlias = dict[str, tuple[Parser, str, str]]
"""By keyword: its parser, its metavar (empty for a flag) and its help text."""

DATA: Options = {
    "task": (parse_name_or_list, "COLUMNS", "long data: what identifies a choice set"),
    "alternative": (parse_text, "COLUMN", "long data: each row's label, if it has one"),
    "choice": (parse_name_or_list, "COLUMN", "0/1 or the chosen label; wide data may list columns"),
    "available": (
        make_mapping_parser(parse_text, fallback=parse_text),
        "EXPR",
        "wide data: LABEL=EXPR",
    ),
    "alternatives": (
        make_mapping_parser(parse_text, fallback=parse_list, split_commas=True),
        "LABELS",
        "wide data: car,bus or 1=car,2=bus",
    ),
    "attributes": (parse_by_alternative, "NAME=PATTERN", "wide: price=price.{} or time:car=CAR_TT"),
    "multiple": (parse_literal, "", "long data: a task may have several chosen alternatives"),
    "count": (parse_text, "EXPR", "long data: the number of choosers on each row"),
    "rank": (parse_text, "COLUMN", "ranks, 1 for the best"),
    "worst": (parse_text, "COLUMN", "marks the worst alternative"),
    "share": (parse_text, "COLUMN", "allocations"),
    "quantity": (
        make_mapping_parser(parse_text, fallback=parse_text),
        "EXPR",
        "amounts consumed; wide data: time_{} or LABEL=EXPR",
    ),
    "price": (
        make_mapping_parser(parse_text, fallback=parse_text),
        "EXPR",
        "unit prices of the quantities, in the same forms",
    ),
    "budget": (parse_text, "EXPR", "the budget, whose rest is the outside good"),
    "sampling_correction": (parse_text, "EXPR", "for sampled choice sets"),
    "catalogue": (parse_text, "FILE", "one row per item, from which choice sets are sampled"),
    "size": (parse_literal, "N", "size of each sampled choice set"),
    "importance": (parse_text, "EXPR", "sample the catalogue in proportion to it"),
    "opt_out": (parse_text, "LABEL", "the alternative without attributes"),
    "person": (parse_text, "COLUMN", "who made the choice, in a panel"),
    "order": (parse_text, "COLUMN", "the time order of a person's tasks"),
    "cluster": (parse_text, "COLUMN", "independent units; by default people"),
    "strata": (parse_text, "COLUMN", "strata of a stratified sample"),
    "lonely": (parse_text, "RULE", "a stratum of one cluster: refuse, centre or certainty"),
    "weight": (parse_text, "EXPR", "sampling weights"),
    "frequency": (parse_text, "EXPR", "counts of identical tasks"),
    "where": (parse_text, "EXPR", "keep the tasks for which it is true"),
    "missing": (parse_text, "RULE", "refuse (the default) or drop"),
    "without": (parse_list, "LABELS", "remove alternatives, and the tasks that chose them"),
    "assign": (parse_by_alternative, "NAME=EXPR", "change a column; cost:rail=... for one label"),
    "categorical": (parse_list, "COLUMNS", "numeric columns whose values are categories"),
    "encoding": (parse_text, "NAME", "encoding of a file that is not Unicode: cp1250, cp932, ..."),
    "delimiter": (parse_text, "CHAR", "column separator; detected by default"),
    "decimal": (parse_text, "CHAR", "decimal mark, . or , if the file is ambiguous"),
    "sheet": (parse_text, "NAME", "sheet of a workbook, or a data frame of an .RData file"),
    "column_names": (parse_list, "NAMES", "for a file without a header"),
    "skip_rows": (parse_any, "N", "lines above the header; or line numbers, as in [2,841]"),
}
MODEL: Options = {
    "utility": (
        make_mapping_parser(parse_text, fallback=parse_text),
        "TEXT",
        "'cost + time | income', or LABEL=EXPR for each alternative",
    ),
    "formula": (parse_text, "TEXT", "'y ~ x', for models of one row per observation"),
    "model": (
        parse_list,
        "NAMES",
        "logit (the default), nested-logit, probit, ordered-logit, tobit, ...; then any that wrap "
        "it: mixed, latent-class, hierarchical-bayes",
    ),
    "base": (parse_text, "LABEL", "the reference alternative"),
    "define": (make_mapping_parser(parse_text), "NAME=EXPR", "a named expression"),
    "fixed": (
        make_mapping_parser(parse_literal, split_commas=True),
        "NAME=VALUE",
        "fix a parameter",
    ),
    "start": (
        make_mapping_parser(parse_literal, split_commas=True),
        "NAME=VALUE",
        "a starting value",
    ),
    "bounds": (
        make_mapping_parser(parse_literal_list),
        "NAME=LOW,HIGH",
        "leave a side empty for no bound",
    ),
    "constraints": (list, "RELATION", "b.x = b.y or b.x >= 2*b.z; repeat for several"),
    "scale": (parse_text, "COLUMN", "groups whose error variance differs"),
    "scale_base": (parse_text, "LEVEL", "the group whose scale is 1"),
    "nests": (
        make_mapping_parser(parse_list),
        "NAME=LABELS",
        "ground=bus,car,train; repeat for each",
    ),
    "random": (
        make_mapping_parser(parse_text, fallback=parse_list, split_commas=True),
        "NAME=DISTRIBUTION",
        "price=normal",
    ),
    "correlated": (parse_literal, "", "let random coefficients correlate"),
    "draws": (parse_literal, "N", "simulation draws"),
    "intra": (
        make_mapping_parser(parse_text, fallback=parse_list, split_commas=True),
        "NAME=DISTRIBUTION",
        "coefficients that also vary between a person's tasks",
    ),
    "latent": (make_mapping_parser(parse_text), "NAME=TEXT", "'attitude=age + urban'"),
    "indicators": (parse_by_alternative, "LATENT:COLUMN=KIND", "attitude:q1=ordered_logit"),
    "classes": (parse_literal, "N", "latent classes"),
    "membership": (parse_text, "TEXT", "terms that explain class membership"),
    "covariates": (parse_text, "TEXT", "terms that explain people's coefficients"),
    "levels": (parse_list, "LABELS", "levels of an ordered outcome, ascending"),
    "endogenous": (
        make_mapping_parser(parse_text),
        "NAME=TERMS",
        "a control function's first stage",
    ),
    "event": (parse_text, "EXPR", "1 where a duration's end is observed"),
}
FITTING: Options = {
    "objective": (parse_any, "NAME", "likelihood, hit_rate, search, exact, or a blend such as 0.5"),
    "penalty": (
        make_mapping_parser(parse_literal_list),
        "KIND=SIZE",
        "lasso=0.01, ridge=1, elastic-net=0.01,0.5",
    ),
    "covariance": (parse_text, "KIND", "hessian, robust, cluster, cr1 or bhhh"),
    "device": (parse_text, "KIND", "cpu or gpu"),
    "seed": (parse_literal, "N", "seed of random starts, draws and resamples"),
}
RUNNING: Options = {
    "checkpoint": (parse_text, "DIRECTORY", "store finished replications, and resume from them"),
    "scheduler": (parse_text, "ADDRESS", "address of a Dask cluster that runs the replications"),
}
STUDY: Options = {
    "study": (
        parse_text,
        "NAME",
        "bootstrap, holdout, frontier, replicate, monte-carlo, shares, ...",
    ),
    "replications": (parse_literal, "N", "number of replications"),
    "test": (parse_text, "EXPR", "the tasks to hold out"),
    "top": (parse_literal, "K", "score how often the choice is among the K most probable"),
    "expression": (parse_text, "EXPR", "for derive: a function of the parameters"),
    "hypothesis": (list, "EQUATION", "for wald-test: b.x = b.y; repeat for several"),
    "weights": (parse_text, "PATTERN", "replicate weights, such as repwt{}"),
    "params": (
        make_mapping_parser(parse_literal, split_commas=True),
        "NAME=VALUE",
        "true values; by default the fit's",
    ),
    "shares": (
        make_mapping_parser(parse_literal, split_commas=True),
        "LABEL=SHARE",
        "the targets of calibrate",
    ),
    **RUNNING,
}
PRINTING: Options = {
    "json": (parse_literal, "", "print one JSON object"),
    "report": (parse_text, "FILE", "write an HTML page"),
}
OUTPUT: Options = {
    **PRINTING,
    "save": (parse_text, "FILE", "save the fit, for `predict`"),
    "export": (parse_text, "FILE", "write the last result as .csv, .xlsx, .docx, .tex, .png, ..."),
}
PREDICTION: Options = {
    "long": (parse_literal, "", "one row per available alternative"),
    "given": (parse_text, "FILE", "earlier choices, on which a mixture conditions"),
    "output": (parse_text, "FILE", "write to FILE instead of standard output"),
    "json": PRINTING["json"],
    "device": FITTING["device"],
}
DEMO: Options = {
    "replications": (parse_literal, "N", "random splits (100)"),
    "plot": (parse_text, "FILE", "path of the plot (jaxchoice-demo.png)"),
    "report": PRINTING["report"],
}
DESIGN_MODEL: Options = {
    "model": (parse_text, "NAME", "logit (the default), nested-logit, probit, ..."),
    **{key: MODEL[key] for key in ("utility", "base", "define", "fixed", "nests")},
    "opt_out": DATA["opt_out"],
    "priors": (
        make_mapping_parser(parse_any, fallback=parse_text),
        "NAME=VALUE",
        "price=-0.5, or price=-0.5,0.1 with a standard deviation; repeat for each; or a saved fit",
    ),
}
DESIGN: Options = {
    "levels": (
        parse_levels,
        "NAME=LEVELS",
        "price=10,20,30, or price:bus=1,2 for one label; repeat for each",
    ),
    "tasks": (parse_literal, "N", "number of tasks, over all blocks"),
    "alternatives": (parse_any, "N|LABELS", "number of unlabelled alternatives, or their labels"),
    "blocks": (parse_literal, "N", "number of questionnaire versions"),
    "exclude": (list, "EXPR", "true for a prohibited profile; repeat for several"),
    "allow_dominated": (parse_literal, "", "allow an alternative that is better in no attribute"),
    "starts": (parse_literal, "N", "number of random starts (16)"),
    "seed": (parse_literal, "N", "seed of the search"),
}
DESIGN_OUTPUT: Options = {
    **PRINTING,
    "save": (parse_text, "FILE", "save the design, for jc.load"),
    "export": (parse_text, "FILE", "write the tasks as .csv or .xlsx, or the summary as .docx"),
}


class Command(NamedTuple):
    """A subcommand's description, positional arguments, and options by help heading."""

    description: str
    positionals: tuple[str, ...]
    groups: dict[str, Options]
    accepts_any_keyword: bool = False

    @property
    def options(self) -> Options:
        """The options of all groups."""
        return {name: option for group in self.groups.values() for name, option in group.items()}


COMMANDS = {
    "demo": Command("Run the fit-or-hit study on the TravelMode data.", (), {"demo": DEMO}),
    "fit": Command(
        "Fit a model to a file.",
        ("file",),
        {"data": DATA, "model": MODEL, "fitting": FITTING, "study": STUDY, "output": OUTPUT},
        accepts_any_keyword=True,
    ),
    "run": Command(
        "Run the models and studies of a TOML file.",
        ("file",),
        {"running": RUNNING | {"device": FITTING["device"]}, "output": PRINTING},
    ),
    "predict": Command(
        "Print a saved model's predictions for a file, as CSV.",
        ("model", "file"),
        {"prediction": PREDICTION, "data, where it differs from the fitted data": DATA},
        accepts_any_keyword=True,
    ),
    "design": Command(
        "Create an efficient design for a choice experiment.",
        (),
        {"design": DESIGN, "model": DESIGN_MODEL, "output": DESIGN_OUTPUT},
        accepts_any_keyword=True,
    ),
    "evaluate-design": Command(
        "Print the D-error, balance, overlap and dominance of the design in a file.",
        ("frame",),
        {"model": DESIGN_MODEL, "output": DESIGN_OUTPUT},
        accepts_any_keyword=True,
    ),
    "devices": Command("List the devices that JAX detects.", (), {}),
}
