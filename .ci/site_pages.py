"""Hooks of mkdocs.yml: the pages that lie outside docs/, and those that are made from the code."""

import posixpath
import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File

import harness
from harness.cli import _parser

_ROOT = Path(__file__).parents[1]
_FROM_THE_ROOT = {
    "README.md": "index.md",
    "CHANGELOG.md": "CHANGELOG.md",
    "CONTRIBUTING.md": "CONTRIBUTING.md",
}


def on_files(files: Any, config: Any) -> Any:
    pages = {page: (_ROOT / name).read_text("utf-8") for name, page in _FROM_THE_ROOT.items()}
    names = (f"::: harness.{name}" for name in harness.__all__)
    pages["reference/docstrings.md"] = "\n\n".join(["# Signatures and docstrings", *names])
    helps = (
        f"## {name}\n\n```\n{one.format_help()}\n```" for name, one in _parser()[1].choices.items()
    )
    pages["reference/flags.md"] = "\n\n".join(["# The flags of each command", *helps])
    for name, text in pages.items():
        files.append(File.generated(config, name, content=text))
    return files


def on_page_markdown(markdown: str, page: Any, **rest: Any) -> str:
    """Links are written for the repository. One to a file that the site lacks becomes its path."""
    own = page.file.src_uri
    folder = "" if own in _FROM_THE_ROOT.values() else posixpath.dirname(f"docs/{own}")

    def relinked(link: re.Match[str]) -> str:
        path = posixpath.normpath(posixpath.join(folder, link["path"]))
        if not (path.startswith("docs/") or path in _FROM_THE_ROOT):
            return link["text"] + f" (`{path}`)" * (path not in link["text"])
        target = _FROM_THE_ROOT.get(path, path.removeprefix("docs/"))
        relative = posixpath.relpath(target, posixpath.dirname(own) or ".")
        return f"[{link['text']}]({relative}{link['anchor']})"

    return re.sub(
        r"\[(?P<text>[^]]+)\]\((?P<path>[./\w-]+)(?P<anchor>(#[^)]+)?)\)", relinked, markdown
    )
