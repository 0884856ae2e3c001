"""What `quickstart.py` runs: the starter finds other neighbours for "bank" in each sentence."""

import numpy as np

from modeling_elmo import Embedder

WORD = "bank"
SENTENCES = [
    "They sat on the bank of the river and fished.",
    "She borrowed money from the bank to buy a house.",
]
CANDIDATES, SHOWN = 2000, 6


def neighbours(embedder: Embedder, sentence: str, candidates: list[str]) -> list[str]:
    """Put each candidate in the word's place, and return those whose vectors are nearest to its."""
    words = embedder.split(sentence)
    place = words.index(WORD)
    variants = ([*words[:place], word, *words[place + 1 :]] for word in [WORD, *candidates])
    vectors = np.stack([each[place] for each in embedder.embed_lazily(variants, "top")])
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return [candidates[n] for n in np.argsort(-vectors[1:] @ vectors[0])[:SHOWN]]


def main() -> None:
    embedder = Embedder("starter")
    by_frequency = embedder.tokenizer.convert_ids_to_tokens(list(range(len(embedder.tokenizer))))
    candidates = [w for w in by_frequency if w.isalpha() and w.islower() and WORD not in w]
    print(f'\nThe common words whose vectors are nearest to that of "{WORD}", in its place:')
    for sentence in SENTENCES:
        found = neighbours(embedder, sentence, candidates[:CANDIDATES])
        print(f"\n  {sentence}\n    {', '.join(found)}", flush=True)
    print("\nTo train a model of your own, add --train, and perhaps a file of text.")


if __name__ == "__main__":
    main()
