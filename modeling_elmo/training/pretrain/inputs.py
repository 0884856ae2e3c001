"""Reads and checks a run's text, tokenizer and model, before any output is written."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from ...convert.word_vectors.table import check_source, import_word_vectors
from ...data.corpus.cache import cached_corpus, prepared_versions
from ...data.corpus.held_out import Part, hold_out
from ...data.corpus.sources import Files, Source, find_files
from ...data.corpus.storage import Corpus
from ...data.corpus.windows import EncodedCorpus
from ...data.corpus.writer import Preprocessing
from ...data.datasets import NamedDataset, at_commit, report_offline
from ...data.formats.report import report
from ...data.formats.text import check_readable
from ...data.rows import Rows
from ...hub.provenance import weights_checksum
from ...loading import SOFTMAX, load
from ...model.configuration import ElmoConfig
from ...model.errors import InputError
from ...model.language_model import ElmoForLanguageModeling
from ...model.tokenization import ElmoTokenizer
from ...model.words import Rule, refuse_proteins
from ...settings import Data
from ..memory import check_batch_fits
from ..teachers.teacher import EncoderTeacher
from ..teachers.vector_cache import VectorCache
from .initialization import check_config, keeps_vocabulary, starting_model, starting_tokenizer
from .settings import PretrainingSettings

Corpora = tuple[Corpus, Corpus | None]  # the training text, and any held-out text

_LONGEST_PADDED_LINE = 5000
_WORDS_TO_JUDGE = 100


@dataclass
class RunText:
    source: Files | NamedDataset | Rows
    held_out: Source | None
    holds_out: bool  # whether to take held-out lines from `source`, in place of `held_out`
    preprocessing: Preprocessing
    cache: Path | None

    def prepare(self, resumed_digest: str | None) -> Corpora:
        """`resumed_digest` is that of the training text of a run that is being continued."""
        source = self.source
        if isinstance(source, NamedDataset) and source.is_on_hub:
            if resumed_digest and (found := next(self._copies(resumed_digest), None)):
                commit = at_commit(found[0].commit)
                report(
                    f"The run keeps the cached text of {source.name} that it began with{commit}."
                )
                return found
            if source.latest_commit is None and (found := next(self._copies(), None)):
                report_offline(source.name, found[0].commit)
                return found
        text: Source = source
        held_out = self.held_out
        if self.holds_out:
            text, held_out = hold_out(source, self.preprocessing.word_splitting)
        validation = self._prepare_held_out(held_out)
        return cached_corpus(text, self.preprocessing, self.cache), validation

    def _prepare_held_out(self, source: Source | None) -> Corpus | None:
        return None if source is None else cached_corpus(source, self._whole, self.cache)

    @property
    def _whole(self) -> Preprocessing:
        """Held-out text is never shortened."""
        return replace(self.preprocessing, max_words=None, max_line_words=None)

    def _copies(self, digest: str | None = None) -> Iterator[Corpora]:
        """Yield what the cache has of a Hub dataset, with both texts from the same commit."""
        layouts: list[tuple[Source, Source | None]] = [(self.source, self.held_out)]
        if self.holds_out:
            rule = self.preprocessing.word_splitting
            parts = Part(self.source, rule, False), Part(self.source, rule, True)
            # A run's text may have been too short to split.
            layouts = [parts, *layouts] if digest else [parts]
        for text, held_out in layouts:
            for corpus in prepared_versions(text, self.preprocessing, self.cache):
                if digest not in (None, corpus.digest):
                    continue
                if held_out is None or isinstance(held_out, Files | Rows):
                    yield corpus, self._prepare_held_out(held_out)
                    continue
                others = prepared_versions(held_out, self._whole, self.cache)
                yield from ((corpus, other) for other in others if other.commit == corpus.commit)


@dataclass
class Inputs:
    model: ElmoForLanguageModeling
    tokenizer: ElmoTokenizer
    training: EncodedCorpus
    validation: EncodedCorpus | None
    keeps_vocabulary: bool
    starting_weights: str | None  # a checksum, for a run that starts from a model
    teacher_vectors: VectorCache | None
    word_vectors: dict[str, Any] | None  # their `name`, `checksum`, `coverage` and `credits`


def read_inputs(
    settings: PretrainingSettings,
    resumed_digest: str | None = None,
    resumed_vectors: str | None = None,
) -> Inputs:
    """Prepare the corpora, tokenizer and model. The quickest checks run first, to fail early.

    A run that is being continued has the digest of its training text and its vectors' checksum.
    """
    config = ElmoConfig.from_preset(settings.preset or "tiny", **settings.config_options())
    source, held_out_source = _sources(settings)
    if settings.load_best_model_at_end and not (held_out_source or settings.early_stopping):
        raise InputError(
            "--load_best_model_at_end needs held-out text. Give --validation_file, or pass "
            "--no_load_best_model_at_end."
        )
    if settings.vocab_file:
        check_readable(settings.vocab_file)
    if not settings.model:
        check_config(settings, config)
    start = None
    rule: Rule = "character" if source.holds_proteins else "punctuation"
    lower_case = settings.do_lower_case
    if settings.model:
        start = load(settings.model, settings.revision, SOFTMAX)
        rule = rule if source.holds_proteins else start[1].splitting_rule
        lower_case |= start[1].do_lower_case
    rule = settings.word_splitting or rule
    teacher = settings.teacher and EncoderTeacher(settings.teacher, settings.teacher_layer)
    if settings.word_vectors:
        if start is not None and start[0].config.word_vectors:
            raise InputError("--model has word vectors, and keeps them. Leave out --word_vectors.")
        check_source(settings.word_vectors)

    preprocessing = Preprocessing(
        rule, lower_case, settings.max_train_words, settings.max_sentence_length
    )
    holds_out = held_out_source is None and settings.early_stopping
    text = RunText(source, held_out_source, holds_out, preprocessing, settings.cache_dir)
    corpus, held_out = text.prepare(resumed_digest)
    if rule != "character" and not settings.word_splitting and corpus.longest_line <= 2:
        words, _ = next(corpus.distinct())  # A sequence may be followed by a stop mark.
        refuse_proteins(words[:_WORDS_TO_JUDGE])
    if settings.batching == "sentences" and corpus.longest_line > _LONGEST_PADDED_LINE:
        raise InputError(
            f"{corpus.name} has a line of {corpus.longest_line:,} words, and padded ones may have "
            f"{_LONGEST_PADDED_LINE:,}. Set --max_sentence_length, or use --batching windows."
        )
    facts: dict[str, Any] | None = None
    table = None
    if settings.word_vectors:
        how = corpus.distinct(), settings.compact_word_vectors, resumed_vectors
        table = import_word_vectors(settings.word_vectors, settings.max_word_vectors, *how)
        coverage = table.check_coverage(corpus.distinct(), corpus.name)
        facts = {"name": table.name, "checksum": table.checksum, "coverage": round(coverage, 3)}
        facts["credits"] = table.credits
    tokenizer = starting_tokenizer(settings, corpus, preprocessing, config, start, table)
    training = EncodedCorpus(corpus, tokenizer)
    model = starting_model(settings, tokenizer, training.target_counts, config, start, table)
    if settings.batching == "windows":
        rows = settings.batch_size
        # The text is shared among all of a step's rows, which may be too short to fill a window.
        batches = (settings.gradient_accumulation_steps or 1) * int(os.environ.get("WORLD_SIZE", 1))
        positions = max(rows, min(rows * settings.window_length, corpus.num_targets // batches))
        check_batch_fits(model.config, positions, settings.device)
    validation = EncodedCorpus(held_out, tokenizer) if held_out else None
    taught = VectorCache(teacher, corpus, lower_case, settings.cache_dir) if teacher else None
    # A new table is left out of the checksum, as processors differ in how they round it.
    checksum = weights_checksum(start[0] if table else model) if start else None
    keeps_words = keeps_vocabulary(settings, start)
    return Inputs(model, tokenizer, training, validation, keeps_words, checksum, taught, facts)


def _sources(settings: PretrainingSettings) -> tuple[Files | NamedDataset | Rows, Source | None]:
    def patterns(given: Sequence[Data]) -> list[Path]:
        return [each for each in given if isinstance(each, Path)]

    def rows(given: Sequence[Data]) -> Rows | None:
        return next(
            (replace(x, columns=settings.column) for x in given if isinstance(x, Rows)), None
        )

    written = [path for path in (settings.output_dir, settings.cache_dir) if path]
    held_out_paths = find_files(patterns(settings.validation_file), without=written)
    # A folder of text often holds the held-out file too.
    others = [*written, *held_out_paths, *filter(None, [settings.vocab_file])]
    paths = find_files(patterns(settings.train_file), without=others)
    files = partial(
        Files,
        format=settings.input_format,
        columns=settings.column,
        encoding=settings.encoding,
        table=settings.table_options,
    )
    has_tables = bool(settings.column) and files([*paths, *held_out_paths]).has_tables
    files = partial(files, allow_missing_columns=has_tables or not paths)
    held_out: Source | None = (
        files(held_out_paths) if held_out_paths else rows(settings.validation_file)
    )
    if settings.dataset_name is None:
        return rows(settings.train_file) or files(paths), held_out
    split = partial(
        NamedDataset,
        settings.dataset_name,
        config_name=settings.dataset_config_name,
        revision=settings.dataset_revision,
        data_dir=settings.data_dir,
        streaming=settings.streaming,
        columns=settings.column,
    )
    if held_out is None and settings.validation_split:
        held_out = split(settings.validation_split)
    return split(settings.train_split), held_out
