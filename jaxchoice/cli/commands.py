"""The handler of each command, which takes the parsed options by keyword."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

import jaxchoice as jc
from jaxchoice.cli import data_loading, designs, output, planning
from jaxchoice.cli.options import DATA
from jaxchoice.cli.plan import Plan
from jaxchoice.errors import ChoiceError, require_option
from jaxchoice.report.cells import escape_control_characters
from jaxchoice.report.exports import format_csv
from jaxchoice.report.writing import require_suffix, write_text
from jaxchoice.threads import count_cores


def run_demo(options: Mapping[str, Any]) -> None:
    """Handle `jaxchoice demo`."""
    plot_path = _get_output_path({"plot": "jaxchoice-demo.png", **options}, "plot", Path())
    report_path = _get_output_path(options, "report", Path())
    assert plot_path is not None
    require_option("The plot's suffix", plot_path.suffix, output.PLOT_SUFFIXES)
    data = jc.datasets.travel_mode()
    model = jc.Logit(jc.datasets.TRAVEL_MODE_UTILITY)
    study = jc.fit_or_hit(model, data, replications=options.get("replications", 100))
    fit = model.fit(data)
    output.write_result(study, plot_path, "export")
    print(fit.summary(), study.summary(), f"The plot is in {plot_path}.", sep="\n\n")
    if report_path is not None:
        jc.write_report({"Likelihood fit": fit, "Fit or hit": study}, report_path)


def fit_model(options: Mapping[str, Any]) -> None:
    """Handle `jaxchoice fit`."""
    report_path = _get_output_path(options, "report", Path(), options["file"])
    results = _execute_plan(planning.build_fit_plan(options), options, report_path)
    if options.get("json"):
        (_, fit), *studies = results.items()
        records = {name: output.build_record(study) for name, study in studies}
        sys.stdout.write(output.format_json(output.build_record(fit) | records))


def run_study_file(options: Mapping[str, Any]) -> None:
    """Handle `jaxchoice run`."""
    path = Path(options["file"])
    keys = planning.read_study_file(path)
    input_paths = (str(path), str(path.parent / str(keys["data"].get("file"))))
    report_path = _get_output_path(options, "report", Path(), *input_paths)
    report_path = report_path or _get_output_path(keys, "report", path.parent, *input_paths)
    plan = planning.build_study_plan(keys, path.parent, options)
    results = _execute_plan(plan, options, report_path, keys.get("title"), keys.get("text"))
    if options.get("json"):
        records = {name: output.build_record(result) for name, result in results.items()}
        sys.stdout.write(output.format_json(records))


def write_predictions(options: Mapping[str, Any]) -> None:
    """Handle `jaxchoice predict`."""
    output_path = _get_output_path(options, "output", Path(), options["file"], options["model"])
    file_format = "JSON" if options.get("json") else "CSV"
    if output_path is not None:
        require_suffix(output_path, file_format)
    frame = _compute_predictions(_load_fit(options["model"]), options)
    if not options.get("long"):
        if frame.index.names == [None]:
            frame.index = pd.Index(frame.index.to_numpy())
        frame = frame.rename_axis([name or "task" for name in frame.index.names])
    text = output.format_json(frame) if options.get("json") else format_csv(frame)
    if output_path is None:
        sys.stdout.write(text)
    else:
        write_text(text, output_path, file_format)


def list_devices(options: Mapping[str, Any]) -> None:
    """Handle `jaxchoice devices`."""
    import jax

    default_device = jax.local_devices()[0]
    print(f"jaxchoice {jc.__version__} on jax {jax.__version__}")
    for device in dict.fromkeys([*jax.local_devices(), *jax.local_devices(backend="cpu")]):
        memory_bytes = (device.memory_stats() or {}).get("bytes_limit")
        capacity = f"{memory_bytes / 2**30:.1f} GiB" if memory_bytes else f"{count_cores()} cores"
        suffix = " (default)" if device == default_device else ""
        print(f"{device.platform}:{device.id}  {device.device_kind}, {capacity}{suffix}")


HANDLERS = {
    "demo": run_demo,
    "fit": fit_model,
    "run": run_study_file,
    "predict": write_predictions,
    "design": designs.create_design,
    "evaluate-design": designs.evaluate_design,
    "devices": list_devices,
}


def _load_fit(path: str) -> jc.Fit:
    """Load a saved fit, or the fit of a saved study."""
    result = jc.load(path)
    fit = result if isinstance(result, jc.Fit) else getattr(result, "fit", None)
    if not isinstance(fit, jc.Fit):
        raise ChoiceError(f"{path} holds a {type(result).__name__}, not a fit.")
    return fit


def _compute_predictions(fit: jc.Fit, options: Mapping[str, Any]) -> pd.DataFrame:
    """Load the `file` and `given` of `options` with the fit's layout, and predict."""
    layout = fit.facts.get("data", {})
    data_keys = {key: value for key, value in options.items() if key in DATA}
    predict_keys = options.keys() - DATA - {"model", "file", "given", "output", "json"}
    keywords = {key: options[key] for key in predict_keys}
    if "given" in options:
        given_keys = data_keys | {"file": options["given"]}
        keywords["given"] = data_loading.load_with_layout(layout, given_keys, outcome=True)
        data_keys = {"person": layout.get("person")} | data_keys
    data = data_loading.load_with_layout(layout, data_keys | {"file": options["file"]})
    data_loading.require_layout(fit.model, data)
    return pd.DataFrame(fit.predict(data, **keywords))


def _get_output_path(
    keys: Mapping[str, Any], key: str, directory: Path, *input_paths: str
) -> Path | None:
    """Return the validated path `keys[key]`, or None if it is not set."""
    if key not in keys:
        return None
    path = data_loading.resolve_path(keys[key], directory)
    output.require_writable(path, key, map(Path, input_paths))
    return path


def _execute_plan(
    plan: Plan,
    options: Mapping[str, Any],
    report_path: Path | None,
    title: object = None,
    text: object = None,
) -> dict[str, Any]:
    """Run `plan`, printing each result at once so that a later error loses none."""
    results: dict[str, Any] = {}
    for name, result in plan.run_sections():
        if not options.get("json"):
            heading = f"[{escape_control_characters(name)}]\n" if plan.is_from_file else ""
            print("\n" * bool(results) + heading + output.summarize_result(result), flush=True)
        results[name] = result
    if report_path is not None:
        sections = {
            name: output.summarize_result(x) if isinstance(x, pd.DataFrame | pd.Series) else x
            for name, x in results.items()
        }
        sections = sections if text is None else {"": str(text), **sections}
        jc.write_report(sections, report_path, title=None if title is None else str(title))
    return results
