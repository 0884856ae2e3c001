import inference
import pytest

from tests.support.models import SMALL_BILM_TF


@pytest.mark.usefixtures("allennlp")
def test_the_benchmark_runs_and_both_sides_agree(monkeypatch, capsys):
    monkeypatch.setattr(inference, "ORIGINAL_OPTIONS", SMALL_BILM_TF)
    inference.main(["--sentences=20", "--batch_size=8", "--rounds=1"])
    output = capsys.readouterr().out
    assert "20 sentences" in output
    assert 0 < float(output.split()[-1]) < 1e-5
