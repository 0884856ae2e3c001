"""Draw a word's uses in a corpus, layer by layer and grouped into senses, as a page and a PNG."""

import argparse
import re
from pathlib import Path

from ..data.formats.sentence_files import FORMATS, SentenceFile
from ..data.formats.text import check_readable
from ..model.errors import InputError, require_extra
from ..model.words import SPLITTING_RULES
from ..terminal import printable

_MOST_USES, _MOST_SENSES = 5000, 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("word", help="one word, in any letter case")
    add("corpus", type=Path, help="sentences in a format of `elmo embed`")
    add("--model", required=True, help="a model folder, a Hub id or a checkpoint")
    add("--output", type=Path, help="the page, with the PNG beside it (default: WORD.html)")
    add("--overwrite", action="store_true", help="replace those two files")
    add("--senses", type=int, help="how many groups; by default the clearest number from 2 to 6")
    add("--max_uses", type=int, default=400, help="sample this many (default: 400)")
    add("--input_format", choices=FORMATS, help="by default, what the file's ending says")
    add("--column", help="the words' column number in CoNLL, or its name in a table or JSON")
    add("--word_splitting", choices=SPLITTING_RULES, help="in place of the model's own rule")
    add("--device", help="a PyTorch device (default: cpu)")


def run(arguments: argparse.Namespace) -> None:
    for module in ("matplotlib", "sklearn"):
        require_extra("analysis", module, "elmo explore")
    from ..analysis.senses import chart_uses
    from ..analysis.senses_page import write_page
    from ..analysis.senses_picture import write_picture
    from ..analysis.uses import find_uses
    from ..embedding.embedder import Embedder
    from ..output_folder import create, staging

    for name, least, most in (("max_uses", 2, _MOST_USES), ("senses", 1, _MOST_SENSES)):
        if (value := getattr(arguments, name)) is not None and not least <= value <= most:
            raise InputError(f"--{name} is {value}, but must be from {least} to {most}.")
    page = arguments.output or Path(re.sub(r"\W", "_", arguments.word)[:50] + ".html")
    if page.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--output is {page}, but must end in .html.")
    picture = page.with_suffix(".png")
    for path in (page, picture):
        if path.exists() and not arguments.overwrite:
            raise InputError(f"{path} exists. Pass --overwrite, or name another --output.")
    check_readable(arguments.corpus)
    corpus = SentenceFile(arguments.corpus, arguments.input_format, arguments.column)
    embedder = Embedder(arguments.model, arguments.device, word_splitting=arguments.word_splitting)

    uses, total = find_uses(arguments.word, corpus, embedder.split, arguments.max_uses)
    create(page.parent)
    chart = chart_uses(uses, embedder, arguments.senses)
    title = f"\u201c{arguments.word}\u201d in {arguments.corpus.name}"
    title += f": {len(uses):,} of {total:,} uses" if total > len(uses) else f": {total:,} uses"
    with staging(page.parent, last=page.name) as aside:
        write_page(chart, title, aside / page.name)
        write_picture(chart, title, aside / picture.name)
    for sense in chart.senses:
        print(printable(sense.label))
    print(f"Wrote {page} and {picture}.")
