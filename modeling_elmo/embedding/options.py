"""The choices and defaults of embedding. Help shows them, so this file imports no torch."""

LAYER_NAMES = ("mix", "all", "top", "average", "sum")
POOLS = ("mean", "max")
PRECISIONS = ("fp32", "bf16", "fp16", "int8")
OUTPUT_FORMATS = ("hdf5", "parquet", "safetensors")
BATCH_WORDS = 4096
WARM_UP_WORDS = 10_000  # the mean state has settled well before this
