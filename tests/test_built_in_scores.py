"""The built-in tagger on public development sets, which guards all that lies around its weights."""

import entities

# Each is about 0.01 below the development score in docs/measurements.md.
FLOORS = {
    "CoNLL-2003": 0.90,
    "in lower case": 0.855,
    "in capitals": 0.835,
    "EWT": 0.75,
    "tweets": 0.665,
    "WNUT-17": 0.68,
}


def test_english_ner_keeps_its_scores(references):
    texts = entities.corpora(references / "data", "dev")
    tagger = entities.elmo_tagger("english-ner")
    for name, least in FLOORS.items():
        assert entities.score(tagger, texts[name]) >= least, name
