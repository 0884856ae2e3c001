"""The `ElmoEmbedder` of AllenNLP 0.9."""

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, tee
from pathlib import Path
from typing import IO

import torch
from torch import Tensor
from tqdm.auto import tqdm

from ... import output_folder
from ...convert.catalogue import DEFAULT_OPTIONS_FILE, DEFAULT_WEIGHT_FILE
from ...embedding.batches import Batcher, Vectors
from ...embedding.files.hdf5 import write_hdf5
from ...embedding.files.records import Entry
from ...embedding.layer_selection import LayerSelection
from ...loading import Location
from ...model.errors import InputError
from ...ops.devices import check_device, guard_forks
from .bilm import ElmoBiLm
from .character_ids import as_word_lists, batch_to_ids, remove_markers

DEFAULT_BATCH_SIZE = 64


class ElmoEmbedder:
    """Tokenized sentences to arrays [layers, words, width].

    Args:
        options_file: A path or URL. The default is the original model's.
        weight_file: Likewise.
        cuda_device: A GPU's number, or -1 for the CPU.
        stateful: Start each row from the state in which that row of the last batch ended, as
            AllenNLP does. False gives the same vectors on every call.
    """

    def __init__(
        self,
        options_file: Location = DEFAULT_OPTIONS_FILE,
        weight_file: Location = DEFAULT_WEIGHT_FILE,
        cuda_device: int = -1,
        *,
        stateful: bool = True,
    ) -> None:
        self.cuda_device = cuda_device
        check_device(self._device)
        self.elmo_bilm = ElmoBiLm(options_file, weight_file, stateful=stateful).to(self._device)
        guard_forks()

    @property
    def _device(self) -> str:
        return f"cuda:{self.cuda_device}" if self.cuda_device >= 0 else "cpu"

    def reset_states(self) -> None:
        """Start the next batch from zero."""
        self.elmo_bilm._elmo_lstm.reset_states()

    def batch_to_embeddings(self, batch: Iterable[Sequence[str]]) -> tuple[Tensor, Tensor]:
        """The layers [batch, layers, words, width], zero at padding, and their mask."""
        output = self.elmo_bilm(batch_to_ids(batch).to(self._device))
        pairs = [remove_markers(layer, output["mask"]) for layer in output["activations"]]
        return torch.stack([layer for layer, _ in pairs], dim=1), pairs[0][1]

    def embed_sentence(self, sentence: Sequence[str]) -> Vectors:
        return self.embed_batch([sentence])[0]

    def embed_batch(self, batch: Iterable[Sequence[str]]) -> list[Vectors]:
        return self._embed(as_word_lists(batch), LayerSelection("all"))

    def embed_sentences(
        self, sentences: Iterable[Sequence[str]], batch_size: int = DEFAULT_BATCH_SIZE
    ) -> Iterator[Vectors]:
        return self._stream(iter(sentences), batch_size, LayerSelection("all"))

    def embed_file(
        self,
        input_file: IO[str],
        output_file_path: str | os.PathLike[str],
        output_format: str = "all",
        batch_size: int = DEFAULT_BATCH_SIZE,
        forget_sentences: bool = False,
        use_sentence_keys: bool = False,
    ) -> None:
        """Write an open file's lines, split at white space, to HDF5, and close it.

        A file at `output_file_path` is replaced, once the new one is whole.
        """
        if output_format not in ("all", "top", "average"):
            raise InputError(
                f"output_format is {output_format!r}, but must be all, top or average."
            )
        if isinstance(input_file, str | os.PathLike):
            raise InputError('input_file must be open: pass open(path, encoding="utf-8").')
        texts: Iterable[str] = (line.lstrip("\ufeff").strip() for line in input_file)
        if use_sentence_keys:
            texts = dict.fromkeys(filter(None, texts))
        entries, entries_to_embed = tee(
            Entry(text if use_sentence_keys else str(index), text, text.split())
            for index, text in enumerate(texts)
        )
        sentences = (entry.words for entry in entries_to_embed)
        results = self._stream(sentences, batch_size, LayerSelection(output_format))
        path = Path(output_file_path)
        with output_folder.staging(path.parent, last=path.name) as temporary:
            records = tqdm(zip(entries, results, strict=True), unit=" sentences")
            write_hdf5(temporary / path.name, records, not (forget_sentences or use_sentence_keys))
        input_file.close()

    def _stream(
        self, sentences: Iterator[Sequence[str]], batch_size: int, selection: LayerSelection
    ) -> Iterator[Vectors]:
        if batch_size < 1:
            raise InputError(f"batch_size is {batch_size}, but must be 1 or more.")
        while batch := as_word_lists(islice(sentences, batch_size)):
            yield from self._embed(batch, selection)

    @torch.no_grad()
    def _embed(self, batch: list[list[str]], selection: LayerSelection) -> list[Vectors]:
        # Rows are independent, so the batch can run in chunks of bounded size, each with its state.
        model, carried = self.elmo_bilm.as_model(), self.elmo_bilm._elmo_lstm
        state = carried.recall(model.bilm.fresh_state(len(batch), next(model.parameters())))
        results = Batcher(model, self.elmo_bilm.tokenizer).embed(batch, selection, state)
        if batch != [[]]:  # AllenNLP does not run the model for a single empty sentence.
            carried.remember(state)
        return results
