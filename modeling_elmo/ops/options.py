"""The precisions. Help lists them, so this file imports no torch."""

PRECISIONS = ("fp32", "bf16", "fp16", "int8")
