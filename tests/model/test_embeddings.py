"""transformers' interface to a model's input vectors, and the tools that are built on it."""

import pytest
import torch
from captum.attr import IntegratedGradients, LayerIntegratedGradients
from torch.testing import assert_close

import modeling_elmo
from modeling_elmo import ElmoForLanguageModeling, ElmoForSequenceClassification, Predictor
from tests.support.models import SENTENCES, SMALL_FLAGS, encode, small

CLASSES = [name for name in modeling_elmo.__all__ if name.startswith(("ElmoFor", "ElmoModel"))]


@pytest.mark.parametrize("name", CLASSES)
@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("pairs", [None, SENTENCES[::-1]])
def test_inputs_embeds_give_what_the_ids_do(name, side, pairs):
    model, tokenizer = small(getattr(modeling_elmo, name), use_crf=True, word_embedding_size=3)
    batch = encode(tokenizer, SENTENCES, pairs, padding_side=side, return_token_type_ids=True)
    expected = model(**batch)
    vectors = model.get_input_embeddings()(batch.pop("input_ids"), batch.pop("char_ids"))
    assert_close(dict(model(inputs_embeds=vectors, **batch)), dict(expected), atol=1e-4, rtol=1e-4)


def test_integrated_gradients_add_up_to_the_change_in_the_logit():
    model, tokenizer = small(ElmoForSequenceClassification, head_size=8)
    batch = encode(tokenizer, SENTENCES[:1])
    encoder, char_ids = model.get_input_embeddings(), batch["char_ids"]
    blank = encode(tokenizer, [[""] * len(SENTENCES[0])])["char_ids"]
    change = (model(char_ids=char_ids).logits - model(char_ids=blank).logits)[0, 1].detach()

    of_vectors = IntegratedGradients(lambda vectors: model(inputs_embeds=vectors).logits)
    of_layer = LayerIntegratedGradients(lambda ids: model(char_ids=ids).logits, encoder)
    vectors = [encoder(char_ids=ids).detach() for ids in (char_ids, blank)]
    for method, inputs in ((of_vectors, vectors), (of_layer, (char_ids, blank))):
        attributions = method.attribute(*inputs, target=1, n_steps=300)
        assert attributions.shape == (1, 8, 12)
        assert_close(attributions.sum().float(), change, rtol=0.05, atol=0)


@pytest.mark.parametrize("name", CLASSES)
@pytest.mark.parametrize("mean_resizing", [True, False])
def test_resizing_takes_the_stock_arguments(name, mean_resizing, tmp_path):
    model, tokenizer = small(getattr(modeling_elmo, name), word_embedding_size=3)
    encoder = model.resize_token_embeddings()
    before = encoder.word_embedding.weight.detach().clone()
    tokenizer.add_tokens(["Zürich"])
    assert model.resize_token_embeddings(len(tokenizer), 16, mean_resizing) is encoder
    weight = encoder.word_embedding.weight
    assert (len(weight), model.config.vocab_size) == (16, 16)
    assert_close(weight[:11], before)
    assert torch.allclose(weight[11], before.mean(dim=0)) == mean_resizing

    batch = encode(tokenizer, SENTENCES, SENTENCES)
    model.save_pretrained(tmp_path)
    assert_close(type(model).from_pretrained(tmp_path)(**batch)[0], model(**batch)[0])


def test_the_rows_that_pad_a_softmax_are_never_words(elmo, stories, tmp_path):
    model, tokenizer = small(ElmoForLanguageModeling, word_embedding_size=3)
    model.resize_token_embeddings(pad_to_multiple_of=64)
    model.forward_softmax.output.bias.data[len(tokenizer) :] += 9
    for part in (model, tokenizer):
        part.save_pretrained(folder := tmp_path / "padded")
    predictor, known = Predictor(folder), tokenizer.get_vocab().keys()
    assert set(predictor.generate("the", min_new_tokens=3, max_new_tokens=3)[0]) <= known
    assert dict(predictor.substitute("the _", top_k=5)).keys() <= known
    flags = f"--train_file={stories}/train.txt", "--max_steps=1", *SMALL_FLAGS[1:]
    assert elmo("pretrain", "--model", folder, "--output_dir", tmp_path / "on", *flags)[0] == 0
    assert Predictor(tmp_path / "on").model.config.vocab_size == len(tokenizer)


def test_what_cannot_work_is_refused():
    model, _ = small()
    for arguments in ([-1], [0], [9, -8]):
        with pytest.raises(modeling_elmo.InputError, match=r"len\(tokenizer\)"):
            model.resize_token_embeddings(*arguments)
    with pytest.raises(modeling_elmo.InputError, match="inputs_embeds"):
        model.set_input_embeddings(torch.nn.Embedding(11, 12))
    model.set_input_embeddings(other := small()[0].get_input_embeddings())
    assert model.token_encoder is other
