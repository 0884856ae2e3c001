"""Small models and texts for tests."""

import json
import random

import torch

from modeling_elmo import ElmoConfig, ElmoModel, ElmoTokenizer, import_checkpoint

SMALL = {
    "char_embedding_size": 4,
    "char_filters": [[1, 4], [2, 4], [3, 8], [7, 8]],
    "num_highways": 2,
    "cell_size": 24,
    "projection_size": 12,
}
SMALL_FLAGS = [
    f"--config_overrides={json.dumps(SMALL)}",
    "--per_device_train_batch_size=8",
    "--no_early_stopping",
    "--window_length=10",
]
SMALL_BILM_TF = {
    "lstm": {
        "dim": 24,
        "projection_dim": 8,
        "n_layers": 2,
        "use_skip_connections": True,
        "cell_clip": 0.8,
        "proj_clip": 0.3,
    },
    "char_cnn": {
        "activation": "relu",
        "embedding": {"dim": 4},
        "filters": [[1, 4], [2, 4], [7, 8]],
        "max_characters_per_token": 50,
        "n_characters": 262,
        "n_highway": 2,
    },
}
WORDS = ["the", "bank", "river", "a", ".", "rates", "was"]
SENTENCES = [
    ["the", "river", "bank", "was", "steep", "."],
    ["x"],
    ["the", "bank", "raised", "the", "rates", "in", "Zürich", "银行", "."],
    ["a" * 41, "b" * 47, "c" * 60],
]


def small(model_class=ElmoModel, characters=None, **options):
    """A model in evaluation mode, with weights large enough for clips and context to matter."""
    length = options.get("max_word_length", 50)
    tokenizer = ElmoTokenizer(WORDS, max_word_length=length, characters=characters)
    sizes = {"vocab_size": len(tokenizer), "char_vocab_size": tokenizer.char_vocab_size}
    model = model_class(ElmoConfig(**{**SMALL, **sizes, **options})).eval()
    with torch.no_grad():
        for weight in model.parameters():
            weight.add_(0.2 * torch.randn_like(weight))
    return model, tokenizer


def encode(tokenizer, sentences, pairs=None, **options):
    return tokenizer(
        sentences, pairs, is_split_into_words=True, padding=True, return_tensors="pt", **options
    )


def layers_of(model, batch, **options):
    """[layers, batch, positions, width]"""
    return torch.stack(model(**batch, output_hidden_states=True, **options).hidden_states)


def imported_layers(*source, sentences=SENTENCES):
    model, tokenizer = import_checkpoint(*source)
    return layers_of(model, encode(tokenizer, sentences))


@torch.no_grad()
def layers_alone(model, tokenizer, words):
    """[layers, words, width], without the markers."""
    return layers_of(model, encode(tokenizer, [words]))[:, 0, 1:-1]


def assert_same_vectors(actual, expected, tolerance=1e-5):
    """Every vector is within `tolerance` of its own length."""
    actual, expected = torch.as_tensor(actual), torch.as_tensor(expected)
    assert actual.shape == expected.shape
    assert ((actual - expected).norm(dim=-1) <= tolerance * expected.norm(dim=-1)).all()


def story_lines(count, seed):
    """Sentences whose second and last words follow from each other."""
    draw = random.Random(seed)
    pairs = [("cat", "mouse"), ("dog", "bone"), ("cow", "grass"), ("bee", "flower")]
    return [
        "the {} {} a {} .".format(animal, draw.choice(["wants", "has found"]), food)
        for animal, food in (draw.choice(pairs) for _ in range(count))
    ]
