import torch
from torch.testing import assert_close

from modeling_elmo import ElmoForLanguageModeling, import_checkpoint
from tests.support.models import small
from tests.support.runs import perplexities, pretrain, stored_weights

STILL = ["--max_steps=1", "--learning_rate=0"]


def go_on(elmo, model, text, folder, *flags):
    start = ["--model_name_or_path", model, "--config_overrides={}"]
    return pretrain(elmo, text, folder, *start, *flags)


def test_a_language_model_keeps_its_words_and_softmax(elmo, trained, tmp_path):
    (tmp_path / "text").write_text("quite other words\n" * 9)
    output = go_on(elmo, trained, tmp_path / "text", tmp_path / "m", *STILL, "--softmax=sampled")
    assert "100% of the words are predicted as <UNK>" in output
    assert "Pass --new_vocabulary" in output
    assert stored_weights(tmp_path / "m") == stored_weights(trained)
    card = (tmp_path / "m/README.md").read_text()
    assert "Trained further" in card
    assert "- data, training text: `train.txt`" in card
    assert str(trained.parent) not in card


def test_a_published_checkpoint_gets_a_vocabulary_and_learns(elmo, published, stories, tmp_path):
    text = stories / "train.txt"
    assert elmo("convert", published, tmp_path / "warm", "--warm-up", text)[0] == 0
    go_on(elmo, tmp_path / "warm", text, tmp_path / "still", *STILL)
    model, tokenizer = import_checkpoint(tmp_path / "still")
    assert_close(model.elmo.state_dict(), import_checkpoint(published)[0].state_dict())
    assert tokenizer.tokenize("cat heldout") == ["cat", "<UNK>"]

    go_on(elmo, published, text, tmp_path / "m", "--max_steps=100", "--learning_rate=0.03")
    before, after = (perplexities(elmo, text, tmp_path / name) for name in ("still", "m"))
    assert max(after) < min(before) / 2
    flags = ["--train_file", text, "--output_dir", tmp_path / "m", "--model_name_or_path"]
    assert "started from another model" in elmo("pretrain", *flags, tmp_path / "m")[2]


def test_a_new_vocabulary_keeps_the_vectors_of_known_words(elmo, tmp_path):
    old, old_tokenizer = small(ElmoForLanguageModeling, word_embedding_size=5)
    old.to(torch.bfloat16).save_pretrained(tmp_path / "old")
    old_tokenizer.save_pretrained(tmp_path / "old")
    (tmp_path / "text").write_text("new new new river river\n")
    go_on(elmo, tmp_path / "old", tmp_path / "text", tmp_path / "m", *STILL, "--new_vocabulary")
    model, tokenizer = import_checkpoint(tmp_path / "m")
    assert tokenizer.convert_ids_to_tokens([4, 5]) == ["new", "river"]
    rows = old_tokenizer.convert_tokens_to_ids(["<UNK>", "river"])
    tables = [m.elmo.token_encoder.word_embedding.weight for m in (model, old)]
    assert_close(tables[0][4:], tables[1][rows].float())


def test_a_checkpoint_with_markers_of_its_own_goes_on(elmo, references, stories, tmp_path):
    source = references / "checkpoints/manylangs"
    go_on(elmo, source, stories / "train.txt", tmp_path / "m", *STILL)
    (old, old_tokenizer), (model, tokenizer) = map(import_checkpoint, (source, tmp_path / "m"))
    batch, old_batch = (t("the cat", return_tensors="pt") for t in (tokenizer, old_tokenizer))
    assert_close(model.elmo(**batch).last_hidden_state, old(**old_batch).last_hidden_state)
