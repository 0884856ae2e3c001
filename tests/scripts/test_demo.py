import re

import demo
import pytest


@pytest.mark.parametrize("text", [None, "one line only"])
def test_the_demo_shows_one_word_with_two_vectors(tmp_path, monkeypatch, capsys, text):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "elmo-tiny").write_text("taken")
    (tmp_path / "text").write_text(text or "")
    assert demo.main(text and tmp_path / "text", steps=10) == 0
    output = capsys.readouterr().out.partition("in two sentences")[2]
    first, second = re.findall(r"\[[-+].*\.\.\..*\]", output)
    assert first != second
    assert "layer 0: 1.000" in output
    assert (tmp_path / "elmo-tiny-2/model.safetensors").is_file()
