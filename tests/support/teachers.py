"""Tiny BERTs, to teach or to lend their vectors, and a file of word vectors."""

import random
import string

import torch
from transformers import AutoModel, BertConfig, BertTokenizer

from tests.support.tasks import ANIMALS, FOODS

# The animals and the foods have two pieces each, so that words and pieces do not line up.
PIECES = [
    *["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "wants", "has", "found", "."],
    *(piece for word in ANIMALS + FOODS for piece in (word[:2], f"##{word[2:]}")),
    *(piece for letter in string.ascii_lowercase for piece in (letter, f"##{letter}")),
]
WINDOW = 22


def tiny_bert(auto_class=AutoModel, **options):
    torch.manual_seed(0)
    vocab = {piece: number for number, piece in enumerate(dict.fromkeys(PIECES))}
    sizes = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2}
    sizes |= {"intermediate_size": 32, "max_position_embeddings": WINDOW + 2}
    config = BertConfig(vocab_size=len(vocab), **{**sizes, "initializer_range": 0.2, **options})
    return auto_class.from_config(config).eval(), BertTokenizer(vocab)


def save(folder, *parts):
    for part in parts:
        part.save_pretrained(folder)
    return folder


def fit(model, batch, labels):
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(80):
        optimizer.zero_grad()
        model(**batch, labels=labels).loss.backward()
        optimizer.step()


def write_glove(path, words, size=6):
    draw = random.Random(0)
    vectors = {word: [round(draw.gauss(0, 1), 4) for _ in range(size)] for word in words}
    lines = (" ".join([word, *map(str, vector)]) + "\n" for word, vector in vectors.items())
    path.write_text("".join(lines), "utf-8")
    return path
