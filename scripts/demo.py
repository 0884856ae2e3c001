"""What `quickstart.py --train` runs: train, save, load with `AutoModel`, and embed."""

import sys
import tempfile
from collections import defaultdict
from itertools import count, islice
from pathlib import Path
from pydoc_data.topics import topics

import torch
from transformers import AutoModel, AutoTokenizer

from modeling_elmo.cli.main import main as elmo
from modeling_elmo.data.formats.text import read_lines
from modeling_elmo.model.words import word_splitter

# The limits on words keep the run at about a minute, however large the file is.
LIMITS = ["--max_train_words", "300000", "--max_vocab_size", "5000", "--min_count", "1"]
SHOWN_WORDS = 16


def write_python_manual(path: Path) -> None:
    paragraphs = (part for topic in topics.values() for part in topic.split("\n\n"))
    lines = dict.fromkeys(" ".join(paragraph.split()) for paragraph in paragraphs)
    path.write_text("\n".join(lines), encoding="utf-8")


def two_uses(path: Path) -> tuple[str, list[list[str]]]:
    """A common word of the text, and two different sentences that hold it."""
    split = word_splitter("punctuation").pre_tokenize_str
    uses: dict[str, dict[tuple[str, ...], None]] = defaultdict(dict)
    for _, line in islice(read_lines(path), 1000):
        sentence = tuple(word for word, _ in split(line[:1000]))[:SHOWN_WORDS]
        for word in sentence:
            uses[word][sentence] = None
    word = max(uses, key=lambda w: (len(uses[w]) > 1, w.isalpha() and len(w) > 4, len(uses[w])))
    longest_first = [list(sentence) for sentence in sorted(uses[word], key=len, reverse=True)]
    return word, [*longest_first, [word, word]][:2]  # the word twice, if it has no second use


def show_vectors(folder: Path, word: str, sentences: list[list[str]]) -> None:
    tokenizer = AutoTokenizer.from_pretrained(folder)
    model = AutoModel.from_pretrained(folder)
    batch = tokenizer(sentences, is_split_into_words=True, padding=True, return_tensors="pt")
    with torch.no_grad():
        output = model(**batch, output_hidden_states=True)

    places = [sentence.index(word) + 1 for sentence in sentences]  # position 0 is <S>
    print(f"\nThe word {word!r} in two sentences, by AutoModel.from_pretrained({str(folder)!r}):")
    for row, (sentence, place) in enumerate(zip(sentences, places, strict=True)):
        numbers = [f"{x:+.4f}" for x in output.last_hidden_state[row, place]]
        # Both ends, as the first half has seen only what comes before the word.
        print(f"  {' '.join(sentence)}\n    [{', '.join([*numbers[:3], '...', *numbers[-3:]])}]")
    print("Cosine of its two vectors. Layer 0 sees only the spelling, the others the sentence:")
    for depth, layer in enumerate(output.hidden_states):
        cosine = torch.cosine_similarity(layer[0, places[0]], layer[1, places[1]], dim=0)
        print(f"  layer {depth}: {cosine:.3f}")


def main(text: Path | None, steps: int = 300) -> int:
    names = (Path("elmo-tiny" if number == 1 else f"elmo-tiny-{number}") for number in count(1))
    folder = next(name for name in names if not name.exists())
    with tempfile.TemporaryDirectory() as scratch:
        if text is None:
            text = Path(scratch, "python-manual.txt")
            write_python_manual(text)
        files = [f"--train_file={text}", f"--output_dir={folder}", f"--cache_dir={scratch}/cache"]
        if failure := elmo(["pretrain", *files, f"--max_steps={steps}", "--device=cpu", *LIMITS]):
            return failure
        show_vectors(folder, *two_uses(text))
    return 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]) if sys.argv[1:] else None))
