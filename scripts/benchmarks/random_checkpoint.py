"""bilm-tf checkpoints with random weights. Speed does not depend on what the weights are."""

import json
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from modeling_elmo import ElmoConfig
from modeling_elmo.convert.bilm_tf.options import as_options


def preset_options(preset: str) -> dict[str, Any]:
    return as_options(ElmoConfig.from_preset(preset))


def write_random_checkpoint(folder: Path, options: dict[str, Any], seed: int = 0) -> None:
    """Write options.json and weights.hdf5. A word-level model needs `n_tokens_vocab`."""
    random = np.random.default_rng(seed)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "options.json").write_text(json.dumps(options))
    with h5py.File(folder / "weights.hdf5", "w") as file:
        for name, shape in _shapes(options).items():
            # Scaled so that each layer keeps the size of its input, as trained layers roughly do.
            inputs = 1 if "embed" in name else 10 if len(shape) == 1 else np.prod(shape[:-1])
            file[name] = random.standard_normal(shape, np.float32) / np.float32(np.sqrt(inputs))


def _shapes(options: dict[str, Any]) -> dict[str, tuple[int, ...]]:
    lstm = options["lstm"]
    size, cells = lstm["projection_dim"], lstm["dim"]
    shapes: dict[str, tuple[int, ...]] = {}
    if cnn := options.get("char_cnn"):
        features = sum(count for _, count in cnn["filters"])
        shapes["char_embed"] = (261, cnn["embedding"]["dim"])
        for i, (width, count) in enumerate(cnn["filters"]):
            shapes[f"CNN/W_cnn_{i}"] = (1, width, cnn["embedding"]["dim"], count)
            shapes[f"CNN/b_cnn_{i}"] = (count,)
        for i in range(cnn.get("n_highway", 0)):
            for part in ("carry", "transform"):
                shapes[f"CNN_high_{i}/W_{part}"] = (features, features)
                shapes[f"CNN_high_{i}/b_{part}"] = (features,)
        if features != size:
            shapes["CNN_proj/W_proj"], shapes["CNN_proj/b_proj"] = (features, size), (size,)
    else:
        shapes["embedding"] = (options["n_tokens_vocab"], size)
    for direction in range(2):
        for depth in range(lstm["n_layers"]):
            cell = f"RNN_{direction}/RNN/MultiRNNCell/Cell{depth}/LSTMCell"
            shapes[f"{cell}/W_0"], shapes[f"{cell}/B"] = (2 * size, 4 * cells), (4 * cells,)
            if cells != size:
                shapes[f"{cell}/W_P_0"] = (cells, size)
    return shapes
