"""What each built-in model was made from. The card of any model trained from it repeats this."""

from typing import Any

_STARTER: list[dict[str, Any]] = [
    {
        "name": "the starter of modeling_elmo",
        "role": "starting model",
        "license": "cc-by-sa-4.0",
        "sources": [
            {
                "name": "Wikipedia's authors, through WikiText-2 (Merity et al. 2016), "
                "WikiSplit (Botha et al. 2018) and GAP (Webster et al. 2018)",
                "license": "CC BY-SA",
            },
            {"name": "textbooks of OpenStax, Rice University", "license": "CC BY"},
            {"name": "fiction from Project Gutenberg", "license": "public domain"},
            {"name": "State of the Union addresses", "license": "public domain"},
            {"name": "news from OneStopEnglish (Vajjala and Lučić 2018)", "license": "CC BY-SA"},
            {
                "name": "example sentences of WordNet 3.0, copyright 2006 by Princeton University",
                "license": "the WordNet licence",
                "url": "https://wordnet.princeton.edu/license-and-commercial-use",
            },
            {"name": "The World Factbook", "license": "public domain"},
        ],
    },
    {
        "name": "google-bert/bert-base-cased",
        "role": "teacher",
        "url": "https://huggingface.co/google-bert/bert-base-cased",
        "license": "apache-2.0",
    },
]
# It also read the starter's news, fiction and WordNet again.
_ENGLISH = [
    *_STARTER,
    {
        "name": "the english model of modeling_elmo",
        "role": "starting model",
        "license": "cc-by-sa-4.0",
        "sources": [
            {"name": "Wikinews' authors", "license": "CC BY 2.5"},
            {
                "name": "the authors of English and Simple English Wikipedia",
                "license": "CC BY-SA 3.0",
            },
            {
                "name": "the users of Stack Exchange's beer and travel sites",
                "license": "CC BY-SA 3.0",
            },
            {"name": "Schema-Guided Dialogue (Rastogi et al. 2020)", "license": "CC BY-SA 4.0"},
        ],
    },
    {
        "name": "Explosion's vectors in spaCy's en_core_web_lg 3.8",
        "role": "word vectors",
        "url": "https://spacy.io/models/en#en_core_web_lg",
        "license": "cc0-1.0",
    },
    {
        "name": "dslim/bert-base-NER",
        "role": "teacher",
        "url": "https://huggingface.co/dslim/bert-base-NER",
        "license": "mit",
    },
]
_ENGLISH_NER = [
    *_ENGLISH,
    {
        "name": "the english-ner model of modeling_elmo",
        "role": "starting model",
        "license": "cc-by-sa-4.0",
        "sources": [
            {"name": "the Broad Twitter Corpus (Derczynski et al. 2016)", "license": "CC BY 4.0"},
        ],
    },
]
CREDITS = {"starter": _STARTER, "english": _ENGLISH, "english-ner": _ENGLISH_NER}
