"""What people do with a BERT checkpoint. As a script, it does so without the package."""

import json
import re
import sys

import peft
import torch
import transformers
from sentence_transformers import SentenceTransformer
from transformers import AutoModel, AutoTokenizer, pipeline

TEXTS = ["The bank, in Zürich,  isn't the river's bank.", "rates rose"]


def vectors(folder, text, **remote):
    batch = AutoTokenizer.from_pretrained(folder, **remote)(text, return_tensors="pt")
    return AutoModel.from_pretrained(folder, **remote)(**batch).last_hidden_state.detach()


def feature_extraction(folders, **remote):
    found = pipeline("feature-extraction", folders["lm"], **remote)(TEXTS[0], return_tensors=True)
    torch.testing.assert_close(found, vectors(folders["lm"], TEXTS[0], **remote))


def text_classification(folders, **remote):
    classify = pipeline("text-classification", folders["text"], **remote)
    for inputs in ([[text] for text in TEXTS], [TEXTS, ["a", "the bank"]]):
        given = [{"text": x[0], "text_pair": x[1]} if x[1:] else x[0] for x in inputs]
        for texts, found in zip(inputs, classify(given, batch_size=2), strict=True):
            logits = classify.model(**classify.tokenizer(*texts, return_tensors="pt")).logits[0]
            assert found["label"] == f"LABEL_{logits.argmax()}"
            assert abs(found["score"] - logits.softmax(0).max()) < 1e-5


def token_classification(folders, **remote):
    tag = pipeline("token-classification", folders["crf"], ignore_labels=[], **remote)
    found = tag(TEXTS, batch_size=2)
    words = "The bank , in Zürich , isn 't the river 's bank .".split()
    assert [TEXTS[0][word["start"] : word["end"]] for word in found[0]] == words
    assert [word["word"] for word in found[0]] == words
    assert [[w["entity"] for w in x] for x in found] == [
        [w["entity"] for w in tag(text)] for text in TEXTS
    ]
    # Everything is now best as an I, but an entity must open with a B.
    tag.model.classifier.tag_scores.bias.data[2] += 100
    for strategy in ("simple", "first", "max"):
        groups = tag(TEXTS, batch_size=2, aggregation_strategy=strategy)
        spans = [[(g["entity_group"], g["start"], g["end"]) for g in row] for row in groups]
        assert spans == [[("pet", 0, len(text))] for text in TEXTS]
    assert tag("rates rose")[0]["entity"] == "B-pet"


def text_generation(folders, **remote):
    write = pipeline("text-generation", folders["lm"], **remote)
    found = write(["the cat wants", "the dog has found a"], batch_size=2, do_sample=False)
    texts = [row[0]["generated_text"] for row in found]
    assert re.fullmatch(r"the cat wants a \w+ ?\.", texts[0]), texts
    assert re.fullmatch(r"the dog has found a \w+ ?\.", texts[1]), texts


def answering(folders, **remote):
    model = transformers.AutoModelForQuestionAnswering.from_pretrained(folders["qa"], **remote)

    def point_at_zurich(module, inputs, scores):
        return scores.index_fill(1, torch.tensor([9]), 30.0)

    model.qa_outputs.register_forward_hook(point_at_zurich)
    found = model.train().answer("Where?", TEXTS[0])
    assert found == {"answer": "Zürich", "start": 13, "end": 19, "score": 1.0}, found
    assert model.training


def sentence_vectors(folders, **remote):
    model = SentenceTransformer(folders["lm"], **remote)
    expected = torch.cat(
        [vectors(folders["lm"], text, **remote)[:, 1:-1].mean(dim=1) for text in TEXTS]
    )
    torch.testing.assert_close(model.encode(TEXTS, convert_to_tensor=True), expected)
    model.save("sentences")
    again = SentenceTransformer("sentences", **remote)
    torch.testing.assert_close(again.encode(TEXTS, convert_to_tensor=True), expected)


def lora(folders, **remote):
    tokenizer = AutoTokenizer.from_pretrained(folders["lm"], **remote)
    batch = tokenizer(TEXTS, TEXTS[::-1], padding=True, return_tensors="pt")
    ones = torch.ones(2, dtype=torch.long)
    for name, task_type, labels in (
        ("SequenceClassification", "SEQ_CLS", {"labels": ones}),
        ("TokenClassification", "TOKEN_CLS", {"labels": batch["attention_mask"]}),
        ("QuestionAnswering", "QUESTION_ANS", {"start_positions": ones, "end_positions": ones}),
    ):
        load = getattr(transformers, f"AutoModelFor{name}").from_pretrained
        config = peft.LoraConfig(task_type=task_type, target_modules=["input_gates", "state_gates"])
        model = peft.get_peft_model(load(folders["lm"], use_crf=True, **remote), config).train()
        model(**batch, **labels).loss.backward()
        torch.optim.SGD(model.parameters(), 0.1).step()
        adapters = [w for n, w in model.named_parameters() if "bilm" in n and "lora_B" in n]
        assert [bool(weight.any()) for weight in adapters] == [True] * 8
        model.save_pretrained(name)
        again = peft.PeftModel.from_pretrained(load(folders["lm"], use_crf=True, **remote), name)
        with torch.no_grad():
            expected = model.eval()(**batch)[0]
            torch.testing.assert_close(again(**batch)[0], expected)
            merged = again.merge_and_unload()(**batch)[0]
            torch.testing.assert_close(merged, expected, atol=1e-4, rtol=1e-4)


CHECKS = [
    feature_extraction,
    text_classification,
    token_classification,
    text_generation,
    answering,
    sentence_vectors,
    lora,
]

if __name__ == "__main__":
    sys.modules["modeling_elmo"] = None  # importing it now fails
    for check in CHECKS:
        check(json.loads(sys.argv[1]), trust_remote_code=True)
    print(f"{len(CHECKS)} checks passed")
