"""What `quickstart.py` runs: `english-ner` finds the names in three sentences."""

from modeling_elmo import TaskPredictor

TEXTS = [
    "Dr. Amara Okafor left Siemens on Monday to lead a Canadian team in Nairobi.",
    "Apple has a shop in Paris, where Paris Hilton once ate an apple.",
    "hey, are you and priya still flying to lisbon with ryanair?",
]


def main() -> None:
    for text, found in zip(TEXTS, TaskPredictor("english-ner").predict(TEXTS), strict=True):
        print(f"\n{text}")
        print("   ", ", ".join(f"{each['text']} ({each['label']})" for each in found["entities"]))
    print("\nTo train a model of your own, add --train, and perhaps a file of text.")


if __name__ == "__main__":
    main()
