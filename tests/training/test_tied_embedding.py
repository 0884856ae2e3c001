import json
import shutil

import pytest
import torch
from transformers import AutoModelForCausalLM

from tests.support.runs import command, options, perplexities, pretrain, stored_weights

SOFTMAXES = [{"softmax": "full"}, {"softmax": "adaptive", "adaptive_cutoffs": [8, 12]}]


@pytest.mark.parametrize("softmax", SOFTMAXES, ids=str)
def test_the_saved_embedding_is_the_softmaxs_rows_and_the_run_resumes(
    elmo, stories, tmp_path, softmax
):
    flags = [options(word_embedding_size=12, **softmax), "--tie_word_embedding", "--max_steps=20"]
    flags += ["--average_last=0.7", "--save_steps=10", "--validation_file", stories / "valid.txt"]
    pretrain(elmo, stories / "train.txt", tmp_path / "a", *flags)
    model = AutoModelForCausalLM.from_pretrained(tmp_path / "a")
    rows = model.forward_softmax.output.weight if softmax["softmax"] == "full" else None
    if rows is None:
        layer = model.forward_softmax
        tails = zip(layer.tails, layer.projections, strict=True)
        rows = torch.cat(
            [layer.head.output.weight[:8], *(t.output.weight @ p.weight for t, p in tails)]
        )
    torch.testing.assert_close(model.elmo.token_encoder.word_embedding.weight, 4 * rows)
    reported = json.loads((tmp_path / "a/train_results.json").read_text())[
        "eval_forward_perplexity"
    ]
    assert perplexities(elmo, stories / "valid.txt", tmp_path / "a")[0] == pytest.approx(reported)

    shutil.copytree(tmp_path / "a/checkpoint-10", tmp_path / "b/checkpoint-10")
    untied = command(stories / "train.txt", tmp_path / "b", *flags, "--no_tie_word_embedding")
    assert "another setting of --tie_word_embedding" in elmo(*untied)[2]
    pretrain(elmo, stories / "train.txt", tmp_path / "b", *flags)
    assert stored_weights(tmp_path / "b") == stored_weights(tmp_path / "a")


@pytest.mark.parametrize("sizes", [{}, {"word_embedding_size": 12, "softmax": "sampled"}], ids=str)
def test_a_model_that_cannot_be_tied_is_refused(elmo, stories, tmp_path, sizes):
    flags = options(**sizes), "--tie_word_embedding"
    assert (
        "needs a full or adaptive softmax"
        in elmo(*command(stories / "train.txt", tmp_path, *flags))[2]
    )
