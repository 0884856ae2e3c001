"""Compares the default classifier with scikit-learn's logistic regression, given few labels.

    python scripts/benchmarks/few_labels.py starter train.tsv test.tsv

Both learn from the same random draws of the training file, in its order. The peer reads the same
frozen model's mean vectors. Confidence is the mean probability of the predicted label.
"""

import argparse
import random
import tempfile
from collections.abc import Sequence
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression

from modeling_elmo import Embedder, TaskPredictor, finetune
from modeling_elmo.console import markdown_table
from modeling_elmo.tasks.examples import read_examples

_HEADS = (
    *("labels", "accuracy", "logistic regression", "worst draw's difference"),
    *("confidence", "worst draw's gap"),
)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("train_file", type=Path)
    parser.add_argument("test_file", type=Path)
    parser.add_argument("--labels", type=int, nargs="+", default=[50, 200, 1000])
    parser.add_argument("--draws", type=int, default=5)
    given = parser.parse_args(arguments)
    train, test = (
        [(x.texts[0], x.label) for x in read_examples(path, "text")]
        for path in (given.train_file, given.test_file)
    )
    embedder, (texts, expected) = Embedder(given.model), zip(*test, strict=True)

    def mean_vectors(sentences: Sequence[str]) -> NDArray[np.float32]:
        return np.stack([vectors.mean(axis=0) for vectors in embedder.embed(sentences)])

    def run(count: int, seed: int) -> tuple[float, float, float]:
        drawn = [train[n] for n in sorted(random.Random(seed).sample(range(len(train)), count))]
        with tempfile.TemporaryDirectory() as folder, redirect_stdout(StringIO()):
            finetune(task="text", model=given.model, train_file=drawn, output_dir=folder)
            found = TaskPredictor(folder).predict(texts)
        sentences, labels = zip(*drawn, strict=True)
        peer = LogisticRegression(max_iter=1000).fit(mean_vectors(sentences), labels)
        right = np.equal([x["label"] for x in found], expected).mean()
        return (
            right,
            peer.score(test_vectors, expected),
            float(np.mean([x["score"] for x in found])),
        )

    test_vectors, rows = mean_vectors(texts), []
    for count in given.labels:
        ours, theirs, sure = np.array([run(count, seed) for seed in range(given.draws)]).T
        figures = ours.mean(), theirs.mean(), min(ours - theirs), sure.mean()
        rows.append([str(count), *(f"{x:.3f}" for x in (*figures, max(sure - ours, key=abs)))])
    print(markdown_table(_HEADS, rows))


if __name__ == "__main__":
    main()
