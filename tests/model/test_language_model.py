import copy

import pytest
import torch
from torch.testing import assert_close
from transformers import DataCollatorForLanguageModeling, Trainer, TrainingArguments

from modeling_elmo import ElmoForLanguageModeling
from modeling_elmo.model.softmax import FullSoftmax
from modeling_elmo.ops.cross_entropy import score_targets
from tests.support import plain_elmo
from tests.support.models import SENTENCES, encode, small


@pytest.mark.parametrize("shared", [True, False])
def test_the_loss_is_the_mean_over_both_directions_real_targets(shared):
    model, tokenizer = small(ElmoForLanguageModeling, share_softmax=shared)
    assert (model.forward_softmax is model.backward_softmax) == shared
    expected = plain_elmo.losses(model, tokenizer, SENTENCES).mean()
    for batch in (
        encode(tokenizer, SENTENCES),
        encode(tokenizer, SENTENCES, padding_side="left"),
        encode(tokenizer, SENTENCES[:2], SENTENCES[2:]),
    ):
        output = model(**batch, labels=batch["input_ids"])
        assert_close(output.loss, expected)
        assert (
            output.logits.shape == output.backward_logits.shape == (*batch["input_ids"].shape, 11)
        )


def test_ignored_labels_are_not_targets():
    model, tokenizer = small(ElmoForLanguageModeling)
    batch = encode(tokenizer, SENTENCES[:2])
    labels = batch["input_ids"].clone()
    labels[1] = -100
    expected = plain_elmo.losses(model, tokenizer, SENTENCES[:1]).mean()
    assert_close(model(**batch, labels=labels).loss, expected)
    assert model(**batch, labels=torch.full_like(labels, -100)).loss == 0


def test_shifted_labels_are_refused():
    model, tokenizer = small(ElmoForLanguageModeling)
    batch = encode(tokenizer, SENTENCES)
    with pytest.raises(ValueError, match="not shifted"):
        model(**batch, labels=batch["input_ids"][:, 1:])


def test_resizing_makes_room_for_added_words_and_keeps_the_old(tmp_path):
    model, tokenizer = small(ElmoForLanguageModeling, word_embedding_size=3, share_softmax=False)
    known = encode(tokenizer, [["the", "bank"]])
    before = model(**known).backward_logits
    tokenizer.add_tokens(["steep"])
    model.resize_token_embeddings(len(tokenizer))
    model.save_pretrained(tmp_path)
    model = ElmoForLanguageModeling.from_pretrained(tmp_path)
    assert_close(model(**known).backward_logits[..., :-1], before)
    batch = encode(tokenizer, [["steep"]])
    expected = plain_elmo.losses(model, tokenizer, [["steep"]]).mean()
    assert_close(model(**batch, labels=batch["input_ids"]).loss, expected)


def test_scoring_in_blocks_equals_the_whole_softmax(monkeypatch):
    monkeypatch.setattr("modeling_elmo.ops.cross_entropy._BLOCK_LOGITS", 1)
    softmax, vectors, targets = FullSoftmax(6, 5), torch.randn(200, 6), torch.randint(5, (200,))
    losses, hits = score_targets(softmax, vectors, targets)
    expected = torch.nn.functional.cross_entropy(softmax(vectors), targets, reduction="none")
    assert_close(losses, expected)
    assert torch.equal(hits, softmax(vectors).argmax(dim=1) == targets)
    weights = list(softmax.parameters())
    assert_close(*(torch.autograd.grad(each.mean(), weights) for each in (losses, expected)))


def test_the_stock_trainer_accumulates_to_the_gradient_of_the_whole_batch(tmp_path):
    start, tokenizer = small(ElmoForLanguageModeling, dropout=0)
    rows = [tokenizer(words, is_split_into_words=True) for words in SENTENCES]
    results = []
    for batch_size in (4, 1):
        model = copy.deepcopy(start)
        arguments = TrainingArguments(
            tmp_path,
            max_steps=1,
            per_device_train_batch_size=batch_size,
            gradient_accumulation_steps=4 // batch_size,
            optim="sgd",
            learning_rate=1.0,
            max_grad_norm=0,
            save_strategy="no",
            use_cpu=True,
        )
        collator = DataCollatorForLanguageModeling(tokenizer, mlm=False)
        Trainer(model, arguments, collator, rows).train()
        results.append(model.state_dict())
    assert_close(*results)
    assert not torch.allclose(model.forward_softmax.output.bias, start.forward_softmax.output.bias)
