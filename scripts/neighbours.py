"""What `quickstart.py` runs: the starter finds other neighbours for "bank" in each sentence."""

import numpy as np
from numpy.typing import NDArray

from modeling_elmo import Embedder

WORD, SHOWN = "bank", 3
SENTENCES = [
    "They walked along the bank of the river.",
    "The bank lends money to small businesses.",
]
# Neighbours are looked for among all the words of these.
OTHERS = [
    "The boat drifted toward the shore of the lake.",
    "A mortgage lender checks the income of each buyer.",
    "Reeds grow along the edge of the stream.",
    "He works for an insurance company in the city.",
    "We camped on the far side of the canal.",
    "The firm paid interest on its loans.",
    "Cattle grazed on the slope above the creek.",
    "Savers moved their accounts to a credit union.",
    "The teacher wrote a question on the board.",
    "A storm closed the airport for two days.",
    "My brother plays the violin in an orchestra.",
    "The doctor sent the child home with some medicine.",
]


def unit(vectors: NDArray[np.float32]) -> NDArray[np.float32]:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def main() -> None:
    embedder = Embedder("starter")
    uses = [(word, sentence) for sentence in OTHERS for word in embedder.split(sentence)]
    vectors = unit(np.concatenate(embedder.embed(OTHERS, "top")))  # [uses, width]
    print(f'\nOf {len(uses)} words in other sentences, these have the vectors nearest to "{WORD}":')
    for sentence, own in zip(SENTENCES, embedder.embed(SENTENCES, "top"), strict=True):
        cosines = vectors @ unit(own[embedder.split(sentence).index(WORD)])
        print(f"\n  {sentence}")
        for n in np.argsort(-cosines)[:SHOWN]:
            print(f"    {cosines[n]:.2f}  {uses[n][0]:8}  in: {uses[n][1]}")
    print("\nTo train a model of your own, add --train, and perhaps a file of text.")


if __name__ == "__main__":
    main()
