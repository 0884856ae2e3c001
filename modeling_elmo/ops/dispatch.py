"""The one door between the model and its fast paths.

The model marks a method `@accelerated`, and `FAST_PATHS` has a function with the same arguments and
the same result. That function may return None, and the model's own code runs then.
"""

import logging
import re
import zlib
from collections.abc import Callable
from functools import cache, wraps
from pathlib import Path
from typing import Any, TypeVar

from . import bilm, cross_entropy, lstm, token_encoder
from .guards import RECOGNISED, implementation_of

Method = TypeVar("Method", bound=Callable[..., Any])

FAST_PATHS: dict[str, Callable[..., Any]] = {
    "ElmoModel.forward": bilm.model_forward,
    "TokenEncoder.forward": token_encoder.encoder_forward,
    "CharacterCNN.pool": token_encoder.pool,
    "Highway.forward": token_encoder.highway_forward,
    "BiLM.forward": bilm.bilm_forward,
    "LstmStack.forward": bilm.stack_forward,
    "LstmLayer.forward": lstm.layer_forward,
    "FullSoftmax.forward": cross_entropy.softmax_forward,
}
# The fast paths stand in for code in these files, and equal the version that has this checksum. Any
# other version runs as it is written, so nobody's change to the equations is silently ignored.
REPLACED_FILES = (
    *("elmo.py", "layers.py", "packing.py", "softmax.py"),
    *("task_model.py", "token_classification.py"),
)
CHECKSUM = "c87b205b"


def accelerated(method: Method) -> Method:
    """Return a method that tries its fast path first, if there is one for this very code."""
    fast_path = FAST_PATHS.get(method.__qualname__)
    if fast_path is None or not is_unedited(Path(method.__code__.co_filename).parent):
        return method

    @wraps(method)
    def try_fast_path(module: Any, *args: Any, **kwargs: Any) -> Any:
        if implementation_of(module) != "plain":
            result = fast_path(module, *args, **kwargs)
            if result is not None:
                return result
        return method(module, *args, **kwargs)

    RECOGNISED[try_fast_path] = method.__qualname__
    return try_fast_path  # type: ignore[return-value]


def code_checksum(folder: Path) -> str:
    """Return the checksum of a model's code. Comments, docstrings and blank lines do not count."""
    paths = (folder / name for name in REPLACED_FILES)
    source = "\n".join(path.read_text("utf-8") for path in paths if path.is_file())
    code = re.sub(r'(?s)""".*?"""|#[^\n]*', "", source)
    lines = filter(None, map(str.rstrip, code.splitlines()))
    return f"{zlib.crc32(' '.join(lines).encode()):08x}"


@cache
def is_unedited(folder: Path) -> bool:
    """Whether this is the code that the fast paths and the ONNX graph were written for."""
    if not (is_known := code_checksum(folder) == CHECKSUM):
        logging.getLogger(__name__).warning(
            f"The model's code in {folder} is edited, or is another version's. So it runs as it is "
            "written, without ELMo's fast paths, which is slower."
        )
    return is_known
