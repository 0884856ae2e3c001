"""Gives the docs site the repository's layout, so that a link works both there and on GitHub.

MkDocs reads only `docs/`, and would put it at the site's root. Here the root is the repository's:
README.md is the home page, and the other top-level pages lie beside it.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.livereload import LiveReloadServer
from mkdocs.structure.files import File, Files, InclusionLevel

ROOT = Path(__file__).resolve().parent.parent


def on_files(files: Files, config: MkDocsConfig) -> Files:
    docs = [file for file in files if file.src_dir == config.docs_dir]
    for file in docs:
        files.remove(file)
    paths = {*ROOT.glob("*.md"), *(ROOT / "docs" / file.src_uri for file in docs)}
    linked = {target for path in paths if path.suffix == ".md" for target in _linked_files(path)}
    for path in sorted(paths | linked):
        name = path.relative_to(ROOT).as_posix()
        file = File(name, str(ROOT), config.site_dir, config.use_directory_urls)
        file.inclusion = InclusionLevel.INCLUDED
        if path not in paths and path.suffix not in (".html", ".md", ".png", ".svg"):
            # A browser would download a file such as LICENSE, but it shows LICENSE.txt.
            file.dest_uri = f"{name}.txt"
        files.append(file)
    return files


def on_serve(server: LiveReloadServer, **_: object) -> LiveReloadServer:
    for page in ROOT.glob("*.md"):
        server.watch(str(page))
    return server


def _linked_files(page: Path) -> Iterator[Path]:
    for link in re.findall(r"\]\(([^)#:]+)[#)]", page.read_text("utf-8")):
        target = Path(os.path.normpath(page.parent / link))
        if target.is_relative_to(ROOT) and target.is_file():
            yield target
