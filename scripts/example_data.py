"""Write the tutorials' files into this folder. All are made up, from templates and at random."""

import csv
import random
import sys
from collections.abc import Iterator
from pathlib import Path

PHRASES = {
    "DISH": "pizza, lentil soup, green curry, fried rice, lasagne, falafel, apple pie, tacos",
    "PLACE": "Mill Road, the station, Park Lane, the office, King Street, the library, Oak Avenue",
    "TIME": "noon, six, half past seven, eight tonight, ten tomorrow, midnight, one on Friday",
}
ORDERS = [
    "Please send DISH to PLACE at TIME .",
    "Can I have DISH and DISH by TIME ?",
    "At TIME , bring some DISH to PLACE .",
    "We are at PLACE and would like DISH .",
    "Is the DISH ready yet ?",
    "I will wait near PLACE until TIME .",
]
AMINO_ACIDS, OILY = "ACDEFGHIKLMNPQRSTVWY", "AAFILLLVV"


def tagged_words(draw: random.Random) -> Iterator[tuple[str, str]]:
    for word in draw.choice(ORDERS).split():
        if word not in PHRASES:
            yield word, "O"
            continue
        for number, part in enumerate(draw.choice(PHRASES[word].split(", ")).split()):
            yield part, f"{'I' if number else 'B'}-{word}"


def write_orders(path: Path, count: int, draw: random.Random) -> None:
    with path.open("x", newline="") as file:
        (writer := csv.writer(file)).writerow(["sentence_id", "word", "tag"])
        writer.writerows([n, *pair] for n in range(1, count + 1) for pair in tagged_words(draw))


def write_proteins(path: Path, count: int, draw: random.Random) -> None:
    """A membrane protein gets a stretch of oily residues, as a real one has."""
    with path.open("x") as file:
        for number in range(1, count + 1):
            residues, label = draw.choices(AMINO_ACIDS, k=draw.randint(40, 60)), "soluble"
            if number % 2:
                start, label = draw.randrange(20), "membrane"
                residues[start : start + 20] = draw.choices(OILY, k=20)
            print(f">{path.stem}_{number} {label}\nM{''.join(residues)}", file=file)


def main() -> None:
    draw = random.Random(0)
    for name, count in (("orders.csv", 120), ("orders_test.csv", 30)):
        write_orders(Path(name), count, draw)
    with Path("new_orders.txt").open("x") as file:
        file.write("Please send falafel to Castle Road at nine.\nIs the paella ready yet?\n")
    for name, count in (("proteins", 120), ("proteins_test", 40), ("one", 1)):
        write_proteins(Path(f"{name}.fasta"), count, draw)


if __name__ == "__main__":
    try:
        main()
    except FileExistsError as error:
        sys.exit(f"{error.filename} already exists. Run this in an empty folder.")
