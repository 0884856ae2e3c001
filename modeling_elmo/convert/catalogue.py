"""Published checkpoints by name, and the models that come with the package."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

# These are strings because some loaders, such as that of sentence-transformers, take no `Path`.
ENGLISH_PATH = str(Path(__file__).parents[1] / "english")
"""The folder of `"english"`, the built-in model to start from, for `from_pretrained`.

Like the other built-in models, it is licensed under CC BY-SA 4.0.
"""
ENGLISH_NER_PATH = str(Path(__file__).parents[1] / "english-ner")
"""The folder of `"english-ner"`, the built-in entity tagger, for `from_pretrained`."""
STARTER_PATH = str(Path(__file__).parents[1] / "starter")
"""The folder of `"starter"`, the built-in model that reads only characters."""
BUILT_IN = {"english": ENGLISH_PATH, "english-ner": ENGLISH_NER_PATH, "starter": STARTER_PATH}

_ALLENNLP = "https://allennlp.s3.amazonaws.com/models/elmo"
_GERMAN = (
    "https://github.com/t-systems-on-site-services-gmbh/german-elmo-model/releases/download/files_1"
)
_NLPL = "http://vectors.nlpl.eu/repository"
# Its publisher's own address is dead.
_SEQVEC = "https://web.archive.org/web/20220324054637/https://rostlab.org/~deepppi/seqvec.zip"
_ALLENNLP_MIRROR = "https://s3-us-west-2.amazonaws.com/allennlp/models/elmo"
_ORIGINAL = "2x4096_512_2048cnn_2xhighway"

NOT_KNOWN = "not known"
_ENGLISH = "English tokens in their own letter case, cut by the Moses tokenizer"
_NO_DETAILS = f"(tokenizer and letter case {NOT_KNOWN})"
_UDPIPE = f"cut by UDPipe (letter case {NOT_KNOWN})"
_LEMMATISE = "Replace each word with its lemma before you give it the text."
_SEGMENT = "Cut the text into words first, and give them as a list or with spaces between them."


@dataclass(frozen=True)
class Entry:
    files: tuple[str, ...]  # a folder or an archive, or the options and the weights
    input: str = NOT_KNOWN  # what it was trained on, as far as its publisher says
    preparation: str | None = None  # what its user must do to raw text, as no rule here does it
    softmax: str | None = None
    vocabulary: str | None = None


def _official(size: str, file: str) -> str:
    return f"{_ALLENNLP}/{size}/elmo_{size}_{file}"


def _official_pair(size: str) -> tuple[str, str]:
    return _official(size, "options.json"), _official(size, "weights.hdf5")


def _pair(stem: str, weights: str = "weights.hdf5") -> tuple[str, str]:
    return f"{stem}options.json", f"{stem}{weights}"


def _nlpl(number: int, input: str, preparation: str | None = None) -> dict[str, Entry]:
    collection = 11 if number < 180 else 20  # The first holds ELMoForManyLangs.
    return {f"nlpl-{number}": Entry((f"{_NLPL}/{collection}/{number}.zip",), input, preparation)}


CATALOGUE = {
    **{name: Entry((path,), "English, cut by its own rule") for name, path in BUILT_IN.items()},
    "small": Entry(_official_pair("2x1024_128_2048cnn_1xhighway"), _ENGLISH),
    "medium": Entry(_official_pair("2x2048_256_2048cnn_1xhighway"), _ENGLISH),
    "original": Entry(_official_pair(_ORIGINAL), _ENGLISH),
    "original-lm": Entry(
        _official_pair(_ORIGINAL),
        _ENGLISH,
        softmax=_official(_ORIGINAL, "softmax_weights.hdf5"),
        vocabulary=f"{_ALLENNLP}/vocab-2016-09-10.txt",
    ),
    "5.5b": Entry(_official_pair(f"{_ORIGINAL}_5.5B"), f"English tokens {_NO_DETAILS}"),
    "pubmed": Entry(
        _pair(f"{_ALLENNLP}/contributed/pubmed/elmo_{_ORIGINAL}_", "weights_PubMed_only.hdf5"),
        f"tokens of PubMed abstracts {_NO_DETAILS}",
    ),
    "portuguese": Entry(
        _pair(f"{_ALLENNLP}/contributed/pt/elmo_pt_"), f"Portuguese text {_NO_DETAILS}"
    ),
    "german": Entry(_pair(f"{_GERMAN}/"), f"tokens of the German Wikipedia {_NO_DETAILS}"),
    "seqvec": Entry((_SEQVEC,), "proteins, with each residue as a word"),
    **{k: v for n in range(136, 180) for k, v in _nlpl(n, f"tokens {_UDPIPE}").items()},
    **_nlpl(160, f"Japanese words {_UDPIPE}", _SEGMENT),
    **_nlpl(179, f"words in traditional Chinese characters, {_UDPIPE}", _SEGMENT),
    **_nlpl(195, f"Russian tokens {_NO_DETAILS}"),
    **_nlpl(199, f"Russian lemmas {_NO_DETAILS}", _LEMMATISE),
    **_nlpl(210, f"Norwegian lemmas, {_UDPIPE}", _LEMMATISE),
    **_nlpl(211, f"Norwegian tokens {_UDPIPE}"),
    **_nlpl(217, f"Norwegian tokens {_UDPIPE}"),
    **_nlpl(218, f"Norwegian tokens {_UDPIPE}"),
}
DEFAULT_OPTIONS_FILE = _official_pair(_ORIGINAL)[0]
"""The address of the original model's options, as in AllenNLP."""
DEFAULT_WEIGHT_FILE = _official_pair(_ORIGINAL)[1]
"""The address of the original model's weights."""
NAMES = ", ".join([*(name for name in CATALOGUE if not name.startswith("nlpl-")), "nlpl-ID"])

# A checksum is listed only if the file's publisher gives one.
MD5 = {f"{_GERMAN}/weights.hdf5": "f3ab3a68caae6d42bac47c230b3a65bf"}


def built_in_or_given(name: str) -> str:
    """Return what transformers should load for this name. A local model folder comes first."""
    return name if Path(name, "config.json").exists() else BUILT_IN.get(name.lower(), name)


def name_at(addresses: Iterable[object]) -> str | None:
    """Return the name of the entry whose weights or archive is at one of these addresses."""
    given = {str(address).replace(_ALLENNLP_MIRROR, _ALLENNLP) for address in addresses}
    return next((name for name, entry in CATALOGUE.items() if entry.files[-1] in given), None)


def is_official_options(location: str) -> bool:
    """Whether this is the name of one of the paper's authors' models, or its options' address."""
    address = location.replace(_ALLENNLP_MIRROR, _ALLENNLP)
    names = "small", "medium", "original", "5.5b"
    return any(address == CATALOGUE[x].files[0] or address.lower() == x for x in names)
