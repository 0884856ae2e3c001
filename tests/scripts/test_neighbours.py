import neighbours


def test_bank_has_other_neighbours_in_each_sentence(monkeypatch, capsys):
    monkeypatch.setattr(neighbours, "CANDIDATES", 300)
    neighbours.main()
    lines = capsys.readouterr().out.splitlines()
    first, second = (set(line.strip().split(", ")) for line in lines if line.startswith("    "))
    assert len(first) == len(second) == neighbours.SHOWN
    assert first != second
