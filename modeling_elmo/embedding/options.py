"""The choices and defaults for embedding. `--help` shows them, so this file imports no torch."""

LAYER_NAMES = ("mix", "all", "top", "average", "sum")
POOLS = ("mean", "max")
OUTPUT_FORMATS = ("hdf5", "parquet", "safetensors", "npz", "npy")
WARM_UP_WORDS = 10_000  # The mean state has settled well before this.
