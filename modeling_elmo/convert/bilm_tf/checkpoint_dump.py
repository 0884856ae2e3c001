"""Copies the weights of a TensorFlow checkpoint to HDF5, under the names that bilm-tf dumps.

It runs as a program of its own, because TensorFlow logs much, can crash on a damaged file, and
clashes with Triton when both are in one process. Its arguments are the checkpoint, the output and
the most bytes to read. It exits with status 1 and a last line that says what is wrong.
"""

import math
import re
import sys

import h5py

_LSTM = re.compile(r"(RNN_\d)/rnn/(?:multi_rnn_cell/cell_(\d+)/)?lstm_cell/(.+)")
_PARTS = {  # TensorFlow before 1.2 has the second name of each pair.
    **dict.fromkeys(["kernel", "weights"], "W_0"),
    **dict.fromkeys(["bias", "biases"], "B"),
    **dict.fromkeys(["projection/kernel", "projection/weights"], "W_P_0"),
}


def dumped_name(variable: str) -> str:
    name = variable.removeprefix("lm/")
    if not (match := _LSTM.fullmatch(name)):
        return name
    return f"{match[1]}/RNN/MultiRNNCell/Cell{match[2] or 0}/LSTMCell/{_PARTS[match[3]]}"


def dump(checkpoint: str, output: str, most_bytes: int) -> None:
    import tensorflow as tf

    reader = tf.train.load_checkpoint(checkpoint)
    shapes = reader.get_variable_to_shape_map()
    # An optimizer keeps its sums under each weight's name, and counters have no axes.
    weights = [
        name
        for name, shape in shapes.items()
        if shape and name.startswith("lm/") and name.rpartition("/")[0] not in shapes
    ]
    if not weights:
        raise ValueError("it has no weights under lm/")
    if sum(4 * math.prod(shapes[name]) for name in weights) > most_bytes:
        raise ValueError(f"its weights take more than {most_bytes // 2**30} GiB")
    with h5py.File(output, "w") as file:
        for name in weights:
            file[dumped_name(name)] = reader.get_tensor(name)
        if "softmax/W" not in file and "embedding" in file and "softmax/b" in file:
            file["softmax/W"] = file["embedding"][...]  # This is `share_embedding_softmax`.


if __name__ == "__main__":
    try:
        dump(sys.argv[1], sys.argv[2], int(sys.argv[3]))
    except Exception as error:  # TensorFlow has an error type for each status code.
        sys.exit(str(error).partition("\n")[0])
