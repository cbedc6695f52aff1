"""Write docs/reference.md from the docstrings: `python docs/build_reference.py`."""

import inspect
import textwrap
from pathlib import Path

import jaxlogreg as jl

MODULES = ["metrics", "imbalance", "features", "datasets", "plot", "sklearn"]


def signature(value):
    if inspect.isclass(value) and (issubclass(value, Warning | int) or inspect.isabstract(value)):
        return ""
    parameters = inspect.signature(value).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return str(inspect.Signature(bare))


def entry(name, value, level):
    call = textwrap.fill(name + signature(value), 100, subsequent_indent="    ")
    text = f"{call}\n\n{inspect.cleandoc(value.__doc__)}"
    parts = [f"{'#' * level} {name}\n\n```text\n{text}\n```"]
    if inspect.isclass(value):
        methods = [
            f"- `{method}{'' if not callable(member) else signature(member)}`: {summary(member)}"
            for method, member in vars(value).items()
            if is_documented(method, member)
        ]
        parts += ["\n".join(methods)] * bool(methods)
    return "\n\n".join(parts)


def is_documented(name, member):
    is_method = inspect.isfunction(member) or hasattr(member, "fget") or hasattr(member, "func")
    return is_method and not name.startswith("_") and name != "layout" and bool(member.__doc__)


def summary(member):
    return " ".join(member.__doc__.split("\n\n")[0].split())


def public(module):
    found = {name: getattr(module, name) for name in sorted(module.__all__, key=str.lower)}
    return {name: value for name, value in found.items() if callable(value)}


def reference():
    parts = [
        "# API reference",
        "`python docs/build_reference.py` writes this page from the docstrings.",
    ]
    for module in jl, *(getattr(jl, name) for name in MODULES):
        parts.append(f"## {module.__name__}")
        parts += [entry(name, value, 3) for name, value in public(module).items()]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("reference.md").write_text(reference(), encoding="utf-8")
