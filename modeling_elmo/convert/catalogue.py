"""Published checkpoints by name, and the model that comes with the package."""

from dataclasses import dataclass
from pathlib import Path

# It is a string because some loaders, such as that of sentence-transformers, take no `Path`.
STARTER_PATH = str(Path(__file__).parents[1] / "starter")
"""The folder of the small English model that comes with the package, for `from_pretrained`.

Its weights are licensed under CC BY-SA 4.0. The package's own classes and commands also know it as
`"starter"`.
"""

_ALLENNLP = "https://allennlp.s3.amazonaws.com/models/elmo"
_GERMAN = (
    "https://github.com/t-systems-on-site-services-gmbh/german-elmo-model/releases/download/files_1"
)
_NLPL = "http://vectors.nlpl.eu/repository"
# Its publisher's own address is dead.
_SEQVEC = "https://web.archive.org/web/20220324054637/https://rostlab.org/~deepppi/seqvec.zip"
_ALLENNLP_MIRROR = "https://s3-us-west-2.amazonaws.com/allennlp/models/elmo"
_ORIGINAL = "2x4096_512_2048cnn_2xhighway"


@dataclass(frozen=True)
class Entry:
    files: tuple[str, ...]  # a folder or an archive, or the options and the weights
    softmax: str | None = None
    vocabulary: str | None = None


def _official(size: str, file: str) -> str:
    return f"{_ALLENNLP}/{size}/elmo_{size}_{file}"


def _official_pair(size: str) -> tuple[str, str]:
    return _official(size, "options.json"), _official(size, "weights.hdf5")


def _pair(stem: str, weights: str = "weights.hdf5") -> Entry:
    return Entry((f"{stem}options.json", f"{stem}{weights}"))


CATALOGUE = {
    "small": Entry(_official_pair("2x1024_128_2048cnn_1xhighway")),
    "medium": Entry(_official_pair("2x2048_256_2048cnn_1xhighway")),
    "original": Entry(_official_pair(_ORIGINAL)),
    "original-lm": Entry(
        _official_pair(_ORIGINAL),
        softmax=_official(_ORIGINAL, "softmax_weights.hdf5"),
        vocabulary=f"{_ALLENNLP}/vocab-2016-09-10.txt",
    ),
    "5.5b": Entry(_official_pair(f"{_ORIGINAL}_5.5B")),
    "pubmed": _pair(
        f"{_ALLENNLP}/contributed/pubmed/elmo_{_ORIGINAL}_", "weights_PubMed_only.hdf5"
    ),
    "portuguese": _pair(f"{_ALLENNLP}/contributed/pt/elmo_pt_"),
    "german": _pair(f"{_GERMAN}/"),
    "seqvec": Entry((_SEQVEC,)),
    "starter": Entry((STARTER_PATH,)),
    **{f"nlpl-{n}": Entry((f"{_NLPL}/11/{n}.zip",)) for n in range(136, 180)},
    **{f"nlpl-{n}": Entry((f"{_NLPL}/20/{n}.zip",)) for n in (195, 199, 210, 211, 217, 218)},
}
DEFAULT_OPTIONS_FILE = _official_pair(_ORIGINAL)[0]
"""The address of the original model's options, as in AllenNLP."""
DEFAULT_WEIGHT_FILE = _official_pair(_ORIGINAL)[1]
"""The address of the original model's weights."""
NAMES = ", ".join([*(name for name in CATALOGUE if not name.startswith("nlpl-")), "nlpl-ID"])

# A checksum is listed only if the file's publisher gives one.
MD5 = {f"{_GERMAN}/weights.hdf5": "f3ab3a68caae6d42bac47c230b3a65bf"}


def is_official_options(location: str) -> bool:
    """Whether this is the name of one of the paper's authors' models, or its options' address."""
    address = location.replace(_ALLENNLP_MIRROR, _ALLENNLP)
    names = "small", "medium", "original", "5.5b"
    return any(address == CATALOGUE[x].files[0] or address.lower() == x for x in names)
