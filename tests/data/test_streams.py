import random

import numpy as np
import pytest
import torch

from modeling_elmo import ElmoTokenizer
from modeling_elmo.data.corpus import read_corpus
from modeling_elmo.data.streams import Streams


@pytest.mark.parametrize("seed", range(12))
def test_a_pass_reads_every_line_once_in_each_direction(tmp_path, seed):
    draw = random.Random(seed)
    lines = [
        [f"w{i}.{j}" for j in range(draw.randint(1, 9))] for i in range(4 * draw.randint(1, 4))
    ]
    (tmp_path / "text").write_text("\n".join(map(" ".join, lines)))
    corpus = read_corpus(tmp_path / "text", "whitespace")
    tokenizer = ElmoTokenizer(corpus.distinct)
    streams = Streams(corpus, tokenizer, rows=draw.choice([1, 3, 200]), steps=draw.randint(1, 7))
    windows = list(streams.windows(0.25, np.random.default_rng(seed)))
    assert len(windows) == len(streams)
    inputs, char_ids, targets, mask, fresh = (
        torch.cat(parts, dim=2) for parts in zip(*windows, strict=True)
    )

    order = [lines[i] for i in np.random.default_rng(seed).permutation(len(lines))]
    texts = [["<S>", *line, "</S>"] for line in order]
    for direction, marked in enumerate([texts, [text[::-1] for text in texts[::-1]]]):
        real = mask[direction]
        read = tokenizer.convert_ids_to_tokens(inputs[direction][real])
        assert read == [word for text in marked for word in text[:-1]]
        predicted = tokenizer.convert_ids_to_tokens(targets[direction][real])
        assert predicted == [word for text in marked for word in text[1:]]
        assert char_ids[direction][real].tolist() == tokenizer.spell(read).tolist()
        starts = tokenizer.convert_ids_to_tokens(inputs[direction][fresh[direction]])
        assert starts == [marked[0][0]] * (len(lines) // 4)
