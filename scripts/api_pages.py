"""A MkDocs hook that fills docs/api.md with the package's exports and its result classes."""

import jaxchoice
from jaxchoice.serialization.registry import MODELS, RESULTS


def on_page_markdown(markdown: str, **_: object) -> str:
    """Replace the placeholders in `markdown` with mkdocstrings directives."""
    model_names = [entry.class_name for entry in MODELS.values()]
    other_names = sorted({*jaxchoice.__all__} - {*model_names}, key=str.lower)
    results = [entry for entry in RESULTS.values() if entry.class_name not in jaxchoice.__all__]
    directives = {
        # A model's own methods are hooks that the package calls.
        "models": [f"jaxchoice.{x}\n    options:\n      members: false" for x in model_names],
        "exports": [f"jaxchoice.{name}" for name in other_names],
        "results": [entry.qualified_name.replace(":", ".") for entry in results],
    }
    for placeholder, targets in directives.items():
        text = "\n\n".join(f"::: {target}" for target in targets)
        markdown = markdown.replace(f"<!-- {placeholder} -->", text)
    return markdown
