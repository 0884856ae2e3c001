import itertools

import pytest
import torch
from torch.testing import assert_close
from transformers import AutoModelForCausalLM, GenerationConfig

from modeling_elmo import ElmoForLanguageModeling
from tests.support.models import SENTENCES, WORDS, encode, small

BOTH_WAYS = pytest.mark.parametrize("direction", ["forward", "backward"])


@torch.no_grad()
def next_log_probabilities(model, tokenizer, prompt, new, direction):
    """From the whole model on the whole text. `new` is in the order of writing."""
    if direction == "forward":
        return model(**encode(tokenizer, [prompt + new])).logits[0, -2].log_softmax(dim=0)
    output = model(**encode(tokenizer, [new[::-1] + prompt]))
    return output.backward_logits[0, 1].log_softmax(dim=0)


def written(tokenizer, sequence, batch, direction):
    in_order = sequence.flip(0) if direction == "backward" else sequence
    return tokenizer.convert_ids_to_tokens(in_order[batch["input_ids"].shape[1] :].tolist())


@BOTH_WAYS
@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize(
    "options",
    [
        {"share_softmax": False},
        {"char_embedding_size": None, "word_embedding_size": 5},
        {"softmax": "adaptive", "adaptive_cutoffs": [6], "word_embedding_size": 5},
    ],
)
def test_each_step_has_the_logits_of_the_whole_text(direction, side, options):
    model, tokenizer = small(ElmoForLanguageModeling, **options)
    prompts = [*SENTENCES[:3], []]
    batch = encode(tokenizer, prompts, padding_side=side)
    lengths = {"min_new_tokens": 4, "max_new_tokens": 4}
    shown = {"return_dict_in_generate": True, "output_logits": True}
    output = model.generate(
        **batch, **lengths, **shown, direction=direction, tokenizer=tokenizer, do_sample=True
    )
    kept = output.sequences[:, 4:] if direction == "backward" else output.sequences[:, :-4]
    assert kept.equal(batch["input_ids"])
    for row, prompt in enumerate(prompts):
        new = written(tokenizer, output.sequences[row], batch, direction)
        assert set(new) <= set(WORDS)
        for step, logits in enumerate(output.logits):
            expected = next_log_probabilities(model, tokenizer, prompt, new[:step], direction)
            assert_close(logits[row].log_softmax(dim=0), expected, rtol=0, atol=1e-4)


@BOTH_WAYS
def test_enough_beams_find_the_likeliest_text(direction):
    model, tokenizer = small(ElmoForLanguageModeling)
    prompt, totals = SENTENCES[2], {(): 0}
    for start in (words for n in range(3) for words in itertools.product(WORDS, repeat=n)):
        found = next_log_probabilities(model, tokenizer, prompt, list(start), direction)
        totals |= {(*start, w): totals[start] + found[4 + n] for n, w in enumerate(WORDS)}
    best = sorted((words for words in totals if len(words) == 3), key=lambda w: -totals[w])[:5]

    batch = encode(tokenizer, [SENTENCES[0], prompt])
    search = {"num_beams": 49, "num_return_sequences": 5, "min_new_tokens": 3, "max_new_tokens": 3}
    sequences = model.generate(**batch, **search, direction=direction, tokenizer=tokenizer)
    assert [tuple(written(tokenizer, row, batch, direction)) for row in sequences[5:]] == best


@pytest.mark.parametrize("beams", [1, 3])
def test_a_new_word_costs_one_position_of_one_direction(beams):
    model, tokenizer = small(ElmoForLanguageModeling)
    widths, bilm = [], model.elmo.bilm
    bilm.forward_stack.register_forward_pre_hook(lambda _, x: widths.append(x[1].shape[1]))
    bilm.backward_stack.register_forward_pre_hook(lambda *_: pytest.fail("it ran"))
    settings = GenerationConfig(num_beams=beams, min_new_tokens=5, max_new_tokens=5)
    batch = encode(tokenizer, SENTENCES[:1])
    model.generate(**batch, generation_config=settings, tokenizer=tokenizer)
    assert widths == [8, 1, 1, 1, 1]


def test_a_loaded_model_finds_its_tokenizer_and_stops_at_the_marker(trained, monkeypatch, tmp_path):
    monkeypatch.chdir(trained.parent)
    model = AutoModelForCausalLM.from_pretrained(trained.name)
    monkeypatch.chdir(tmp_path)
    ahead, behind = (
        model.generate(max_new_tokens=20, direction=d)[0] for d in ("forward", "backward")
    )
    for ids in (ahead, behind):
        assert (ids[0], ids[-1], len(ids) in (8, 9)) == (1, 2, True)


def test_what_cannot_be_continued_is_explained():
    model, tokenizer = small(ElmoForLanguageModeling)
    for message, arguments in {
        "tokenizer=tokenizer": encode(tokenizer, SENTENCES),
        "A pair of texts": encode(tokenizer, SENTENCES, SENTENCES),
        "forward or backward": {"direction": "up"},
        "opening marker": {"input_ids": torch.tensor([[2]])},
    }.items():
        with pytest.raises(ValueError, match=message):
            model.generate(**arguments)
