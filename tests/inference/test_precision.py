import numpy as np
import pytest
import torch

from modeling_elmo import Embedder, import_checkpoint
from modeling_elmo.model.errors import InputError
from modeling_elmo.ops import devices
from tests.support.models import SENTENCES, assert_same_vectors, small

LIMITS = {"fp32": 1e-5, "bf16": 1e-2, "int8": 4e-2}


def lower_precisions():
    return devices.precisions_of(torch.device("cpu"))[1:]


@pytest.fixture(scope="module")
def exact_vectors(references):
    lines = (references / "data/benchmark-sentences.txt").read_text("utf-8").splitlines()
    sentences = [*(line.split() for line in lines[:100]), " ".join(lines[100:200]).split()[:1000]]
    model, tokenizer = import_checkpoint(references / "checkpoints/english-mini")
    vectors = Embedder((model.double(), tokenizer)).embed(sentences, "all")
    return sentences, np.concatenate(vectors, axis=1)


@pytest.mark.parametrize("implementation", ["auto", "torch"])
def test_every_vector_of_a_trained_model_is_within_its_limit(
    references, exact_vectors, instructions, implementation
):
    sentences, expected = exact_vectors
    model, tokenizer = import_checkpoint(references / "checkpoints/english-mini")
    for precision in ("fp32", *lower_precisions()):
        pair = model.float(), tokenizer
        embedder = Embedder(pair, precision=precision, implementation=implementation)
        actual = np.concatenate(embedder.embed(sentences, "all"), axis=1)
        assert_same_vectors(actual, expected, LIMITS[precision])
        # It really is that precision.
        assert np.linalg.norm(actual - expected) > LIMITS[precision] / 100 * np.linalg.norm(
            expected
        )


def test_rounded_vectors_do_not_depend_on_their_batch(instructions):
    pair = small(char_filters=[[2, 32], [5, 32]])
    sentences = [*SENTENCES, [f"w{number}" for number in range(50)]]
    for precision in lower_precisions():
        together = Embedder(pair, precision=precision).embed(sentences, "all")
        apart = Embedder(pair, precision=precision, batch_words=7).embed(sentences, "all")
        assert all(map(np.array_equal, together, apart))


def test_a_precision_that_the_processor_lacks_is_refused_before_loading(monkeypatch):
    monkeypatch.setattr(devices, "cpu_features", lambda: ("avx2", "fma"))
    for precision in ("bf16", "fp16"):
        with pytest.raises(InputError, match=f"no fast {precision} on this processor. Use fp32"):
            Embedder("original", precision=precision)
    monkeypatch.setattr(devices, "has_onednn", lambda: False)
    with pytest.raises(InputError, match=r"no fast int8 on this processor\. Use fp32\.$"):
        Embedder("original", precision="int8")


def test_the_precision_is_the_embedders_alone(compiler, tmp_path):
    model, tokenizer = pair = small()
    exact = Embedder(pair).embed(SENTENCES, pool="mean")
    stream = Embedder(pair, precision="int8").embed_lazily(SENTENCES, pool="mean")
    assert not np.array_equal(next(stream), exact[0])
    with torch.autocast("cpu"):
        assert np.array_equal(Embedder(pair).embed(SENTENCES, pool="mean"), exact)

    model.bfloat16().save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    assert Embedder(tmp_path).model.dtype == torch.float32
    with pytest.raises(InputError, match=r"model\.float\(\)"):
        Embedder(pair, precision="int8").embed(SENTENCES)
