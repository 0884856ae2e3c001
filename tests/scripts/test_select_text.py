import select_text


def test_split_sentences_with_names_are_preferred_within_each_files_quota(tmp_path, monkeypatch):
    monkeypatch.setattr(select_text, "THOUSANDS", {"a.txt": 1})
    lines = (f"Dr. Ames didn't see U.S. Route {n}. It was {n} long miles." for n in range(200))
    (tmp_path / "a.txt").write_text("\n".join(lines))
    select_text.main([str(tmp_path), str(tmp_path / "out.txt")])
    text = (tmp_path / "out.txt").read_text()
    assert 990 < len(text.split()) <= 1000
    assert text.count("Dr. Ames did n't see U.S. Route ") > 10 * text.count("It was")
