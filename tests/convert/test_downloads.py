import shutil
import threading
from dataclasses import replace
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import torch
from huggingface_hub import cached_assets_path

from modeling_elmo import Embedder, caches, import_checkpoint
from modeling_elmo.convert import catalogue
from tests.support.models import assert_same_vectors, imported_layers


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        name = self.path[1:].partition("?")[0]
        self.server.asked.append(name)
        if name not in self.server.files:
            return self.send_error(404)
        data = self.server.files[name]
        self.send_response(200)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data[:2000] if self.server.hangs_up else data)


@pytest.fixture
def server(published, tmp_path, monkeypatch):
    own_cache = partial(cached_assets_path, assets_dir=tmp_path / "cache")
    monkeypatch.setattr(caches, "cached_assets_path", own_cache)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    archive = Path(shutil.make_archive(tmp_path / "model", "zip", published))
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files = {path.name: path.read_bytes() for path in [archive, *published.iterdir()]}
        server.url, server.asked = f"http://127.0.0.1:{server.server_port}", []
        server.pair = f"{server.url}/options.json", f"{server.url}/weights.hdf5"
        server.hangs_up = False
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def cached(tmp_path):
    files = (path for path in (tmp_path / "cache").rglob("*") if path.is_file())
    return sorted(path.name for path in files if path.suffix != ".lock")


def test_each_file_is_fetched_once_with_progress(server, published, tmp_path, capsys):
    for source in 2 * [server.pair, f"{server.url}/model.zip"]:
        assert torch.equal(imported_layers(source), imported_layers(published))
    assert sorted(server.asked) == cached(tmp_path) == sorted(server.files)
    assert "weights.hdf5: 100%" in capsys.readouterr().err


def test_a_catalogue_name(server, elmo, published, tmp_path, monkeypatch):
    entry = catalogue.Entry(server.pair, softmax=f"{server.url}/softmax_weights.hdf5")
    monkeypatch.setitem(catalogue.CATALOGUE, "local", entry)
    assert Embedder("local").embed(["a b"])[0].shape == (2, 16)  # without asking for the softmax
    monkeypatch.setitem(catalogue.CATALOGUE, "local", catalogue.Entry(server.pair))
    assert elmo("convert", "Local", tmp_path / "out")[0] == 0
    assert_same_vectors(imported_layers(tmp_path / "out"), imported_layers(published))
    assert (
        "not a catalogue name (english, english-ner, starter, small, medium"
        in elmo("convert", "orignal", tmp_path / "x")[2]
    )


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("hangs up", "could not be downloaded whole"),
        ("missing", "404 Not Found"),
        ("web page", "not an HDF5 file"),
        ("cut off", "is cut off"),
        ("checksum", "published checksum"),
    ],
)
def test_a_bad_download_is_named_and_not_kept(server, published, tmp_path, fault, message):
    good = server.files.pop("weights.hdf5")
    with pytest.MonkeyPatch.context() as patch:
        if fault != "missing":
            bad = {"web page": b"<html>Sign in</html>", "cut off": good[:9000]}
            server.files["weights.hdf5"] = bad.get(fault, good)
        patch.setattr(server, "hangs_up", fault == "hangs up")
        if fault == "checksum":
            patch.setitem(catalogue.MD5, server.pair[1], 32 * "0")
        with pytest.raises(ValueError, match=f"{server.pair[1]} .*{message}"):
            import_checkpoint(server.pair)
    assert cached(tmp_path) == []
    server.files["weights.hdf5"] = good
    assert torch.equal(imported_layers(server.pair), imported_layers(published))


def test_a_signed_address_stays_out_of_the_card(server):
    model, _ = import_checkpoint(f"{server.url}/model.zip?signature=secret")
    assert f"'{server.url}/model.zip'" in str(model.config.provenance)


def test_offline_mode_fetches_nothing(monkeypatch):
    monkeypatch.setattr("pooch.HTTPDownloader", lambda **_: pytest.fail("it tried"))
    with pytest.raises(ValueError, match="HF_HUB_OFFLINE is set"):
        import_checkpoint("https://elmo.invalid/model.zip")


def test_a_model_of_lemmas_says_so(server, elmo, tmp_path, monkeypatch):
    entry = replace(catalogue.CATALOGUE["nlpl-199"], files=(f"{server.url}/model.zip",))
    monkeypatch.setitem(catalogue.CATALOGUE, "nlpl-199", entry)
    for source, out in (("nlpl-199", "a"), (entry.files[0], "b"), (tmp_path / "a", "c")):
        assert "Replace each word with its lemma" in elmo("convert", source, tmp_path / out)[2]
        assert "trained on: `Russian lemmas" in (tmp_path / out / "README.md").read_text()
    assert "lemma" not in elmo("convert", *server.pair, tmp_path / "d")[2]
    assert "trained on: `not known`" in (tmp_path / "d/README.md").read_text()
