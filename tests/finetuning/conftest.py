import pytest

from tests.support.tasks import QUICK, records, write_records


@pytest.fixture
def finetune(elmo, untrained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(kind, *flags, train=None, test=None):
        write_records(tmp_path / "train.jsonl", train or records(kind, 240))
        write_records(tmp_path / "test.jsonl", test or records(kind, 40, seed=1))
        task = kind if kind in ("token", "pair", "qa") else "text"
        files = "--train_file=train.jsonl", "--test_file=test.jsonl", "--output_dir=out"
        return elmo("finetune", "--task", task, "--model", untrained, *files, *QUICK, *flags)

    return run
