import pytest
import torch
import transformers
from torch.nn import functional
from transformers import Trainer, TrainingArguments

from modeling_elmo.model import task_model
from modeling_elmo.model.errors import InputError
from modeling_elmo.model.question_answering import best_span
from tests.support.models import SENTENCES, encode
from tests.support.tasks import HEADS, records, with_head

each_head = pytest.mark.parametrize("kind", HEADS)
PAIRS = SENTENCES, SENTENCES[::-1]


def scores(model, batch):
    output = model(**batch)
    return output.logits if "logits" in output else torch.stack(output[:2], dim=2)


def loss_of(kind, model, batch):
    ones = torch.ones(len(batch["input_ids"]), dtype=torch.long)
    if kind == "qa":
        return model(**batch, start_positions=ones, end_positions=2 * ones).loss
    return model(**batch, labels=ones if kind == "text" else batch["attention_mask"]).loss


def auto_class(kind):
    return getattr(transformers, HEADS[kind][0].__name__.replace("Elmo", "AutoModel"))


@each_head
@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("lstm_layers", [0, 2])
@torch.no_grad()
def test_a_row_does_not_depend_on_its_batch(kind, side, lstm_layers):
    model, tokenizer = with_head(kind, head_lstm_layers=lstm_layers)
    rows = [("the bank rose", "rates"), "a lone text", ("x", "the river was steep ."), ("", "")]
    options = {"padding": True, "return_tensors": "pt", "return_token_type_ids": True}
    batch = tokenizer(rows, padding_side=side, **options)
    for row, found, mask in zip(rows, scores(model, batch), batch["attention_mask"], strict=True):
        alone = scores(model, tokenizer([row], **options))[0]
        found = found if kind == "text" else found[mask.bool()]
        torch.testing.assert_close(found, alone, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_question_needs_no_token_type_ids(side):
    model, tokenizer = with_head("qa")
    batch = encode(tokenizer, *PAIRS, padding_side=side)
    assert torch.equal(scores(model, batch), scores(model, {**batch, "token_type_ids": None}))


def test_the_context_attends_to_the_question():
    model, tokenizer = with_head("qa")
    first, second = scores(model, encode(tokenizer, [["bank"], ["river"]], [SENTENCES[0]] * 2))
    assert (first - second)[3:].abs().amax(dim=1).min() > 1e-5


@pytest.mark.parametrize(
    ("kind", "texts"), [*((kind, PAIRS) for kind in HEADS), ("text", PAIRS[:1])]
)
@pytest.mark.parametrize("frozen", [False, True])
def test_exactly_the_trainable_weights_get_gradients(kind, texts, frozen, tmp_path):
    model, tokenizer = with_head(kind)
    model.save_pretrained(tmp_path)
    model = auto_class(kind).from_pretrained(tmp_path, freeze_bilm=frozen).train()
    loss_of(kind, model, encode(tokenizer, *texts)).backward()
    for name, weight in model.named_parameters():
        trains = not name.startswith("elmo." if frozen else "elmo.scalar_mix")
        assert weight.requires_grad == (weight.grad is not None) == trains, name
        assert not trains or weight.grad.isfinite().all()
    assert model.scalar_mix.weights.grad.abs().sum() > 0
    assert model.elmo.training != frozen


@each_head
def test_a_new_head_starts_well_and_is_saved_whole(kind, trained, tmp_path):
    model = auto_class(kind).from_pretrained(trained, **HEADS[kind][1])
    assert model.scalar_mix.weights.tolist() == [0, 0, 0]
    assert all(weight.abs().max() < 10 for weight in model.parameters())
    batch = encode(model.saved_tokenizer(), *PAIRS)
    model.save_pretrained(tmp_path)
    again, report = auto_class(kind).from_pretrained(tmp_path, output_loading_info=True)
    assert not any(report.values())
    torch.testing.assert_close(scores(again, batch), scores(model, batch))
    card = (tmp_path / "README.md").read_text()
    assert f"pipeline_tag: {model.pipeline_tag}" in card
    assert "\n# ELMo\n\nA model that " in card


def test_other_labels_need_a_new_head(tmp_path):
    with_head("text")[0].save_pretrained(tmp_path)
    with pytest.raises(InputError, match="ignore_mismatched_sizes"):
        auto_class("text").from_pretrained(tmp_path, num_labels=5)
    model = auto_class("text").from_pretrained(tmp_path, num_labels=5, ignore_mismatched_sizes=True)
    assert model.classifier.text_scores.out_features == 5


@pytest.mark.parametrize(
    ("options", "labels", "loss"),
    [
        ({}, [2, 0], functional.cross_entropy),
        ({}, [[1.0, 0, 1], [0, 0, 1]], functional.binary_cross_entropy_with_logits),
        ({"num_labels": 1}, [0.5, 3.0], lambda x, y: functional.mse_loss(x[:, 0], y)),
        ({"problem_type": "regression"}, [[1.0, 2, 3]] * 2, functional.mse_loss),
    ],
)
def test_each_kind_of_label_has_its_loss_and_the_mix_its_penalty(options, labels, loss):
    model, tokenizer = with_head("text", mix_l2_penalty=0.5, **options)
    output = model(**encode(tokenizer, SENTENCES[:2]), labels=(labels := torch.tensor(labels)))
    penalty = 0.5 * model.scalar_mix.weights.square().sum()
    torch.testing.assert_close(output.loss, loss(output.logits, labels) + penalty)


def test_a_crf_refuses_a_tag_that_it_does_not_have():
    model, tokenizer = with_head("crf")
    with pytest.raises(InputError, match="A label is 3"):
        model(**encode(tokenizer, [["a"]]), labels=torch.tensor([[-100, 3, -100]]))


def test_a_head_on_layer_0_alone_sees_no_context():
    model, tokenizer = with_head("token", head_input_layer=0, head_lstm_layers=0)
    logits = model(**encode(tokenizer, [["a", "bank"], ["the", "bank"]])).logits
    torch.testing.assert_close(logits[0, 2], logits[1, 2])


@each_head
def test_the_stock_trainer_with_the_stock_collators(kind, untrained, tmp_path):
    options = {"head_size": 16, "head_dropout": 0.0, "dropout": 0.0, **HEADS[kind][1]}
    model = auto_class(kind).from_pretrained(untrained, **options)
    tokenizer, rows = model.saved_tokenizer(), []
    for record in records("text", 32):
        row = tokenizer(*["who ?"] * (kind == "qa"), record["text"])
        tags = [-100, 1, 2, *[0] * (len(row["input_ids"]) - 4), -100]
        labels = {"labels": int(record["label"] in ("cat", "dog")) if kind == "text" else tags}
        rows.append(
            {**row, **({"start_positions": 5, "end_positions": 6} if kind == "qa" else labels)}
        )
    is_tagger = kind in ("token", "crf")
    name = "DataCollatorForTokenClassification" if is_tagger else "DataCollatorWithPadding"
    settings = TrainingArguments(tmp_path, max_steps=80, learning_rate=0.01, use_cpu=True)
    trainer = Trainer(model, settings, getattr(transformers, name)(tokenizer), rows, rows)
    before = trainer.evaluate()["eval_loss"]
    trainer.train()
    assert trainer.evaluate()["eval_loss"] < before / 4


def test_the_best_span_is_in_the_context_in_order_and_short_enough():
    starts, ends = torch.tensor([[0.0, 9, 1, 0, 3, 0], [0.0, 9, 4, 0, 1, 6]])
    assert best_span(starts, ends, range(2, 5))[0] == range(0, 1)
    assert best_span(starts, ends, range(2, 6))[0] == range(2, 4)
    assert best_span(starts, ends, range(2, 6), max_words=1)[0] == range(3, 4)
    starts[0] = 20
    assert not best_span(starts, ends, range(2, 6))[0]


def test_a_pair_compared_in_parts_has_the_same_outputs_and_gradients(monkeypatch):
    comparison = with_head("text")[0].classifier.encoder.comparison.double()
    vectors, tokens = torch.randn(2, 2, 9, 16, dtype=torch.float64, requires_grad=True)
    first = torch.arange(9) < torch.tensor([[4], [2]])
    second = ~first & (torch.arange(9) < torch.tensor([[9], [6]]))

    def run():
        output = comparison(vectors, tokens, first, second)
        inputs = vectors, tokens, comparison.sharpness
        return output, torch.autograd.grad(output.square().sum(), inputs)

    expected = run()
    monkeypatch.setattr(task_model, "_MAX_WORD_PAIRS", 20)
    torch.testing.assert_close(run(), expected)
