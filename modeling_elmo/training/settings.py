"""The settings that pretraining and fine-tuning share."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ..model.errors import InputError
from ..settings import Settings, setting

data = partial(setting, group="data")
starting = partial(setting, group="model")
teaching = partial(setting, group="word vectors and distillation")
training = partial(setting, group="training")  # A checkpoint records these under their names.
hardware = partial(setting, group="hardware")
output = partial(setting, group="output")


@dataclass(kw_only=True)
class TrainingSettings(Settings):
    dataset_name: str | None = data("A dataset of `datasets`, in place of --train_file.")
    dataset_config_name: str | None = data("The dataset's subset.")
    dataset_revision: str | None = data("The dataset's branch or commit.")
    data_dir: str | None = data("The dataset's subfolder.")
    train_split: str = data("The dataset's training split.", "train")
    validation_split: str | None = data("The dataset's validation split.")
    cache_dir: Path | None = data("The folder for cached data. The default is under HF_HOME.")
    revision: str | None = starting("The branch, tag or commit of a --model on the Hub.")
    word_vectors: str | None = teaching(
        "Add frozen word vectors: a GloVe, word2vec or fastText text file, a spaCy model, or a Hub "
        "model.",
        metavar="SOURCE",
    )
    max_word_vectors: int = teaching(
        "How many words to keep: the commonest in your text and in the language.", 400_000, least=1
    )
    compact_word_vectors: bool = teaching(
        "Quantise the table, which makes it 24 times smaller.", False
    )
    batch_size: int = training(
        "The batch size of each process.", 32, least=1, aliases=["per_device_train_batch_size"]
    )
    lr_scheduler_type: str = training(
        "How the learning rate decays.", "linear", choices=["linear", "cosine", "constant"]
    )
    weight_decay: float = training("The weight decay.", 0.01, least=0)
    seed: int = training(
        "The seed of new weights, the order and dropout.", 42, least=0, below=2**32
    )
    device: str | None = hardware(
        "The kind of device. The default is a GPU if there is one.",
        choices=["cpu", "cuda", "mps"],
        shortcuts={"use_cpu": "cpu"},
    )
    precision: str | None = hardware(
        "The precision of matrix multiplications. The default is accelerate's setting, or fp32.",
        choices=["fp32", "bf16", "fp16"],
        shortcuts={"bf16": "bf16", "fp16": "fp16"},
    )
    bf16_products: bool = hardware("Multiply large matrices in bf16 on a CPU that has it.", True)
    output_dir: Path = output("A new or empty folder, or that of a run to resume.", required=True)
    report_to: tuple[str, ...] = output("Trackers to log to, such as tensorboard.", ())
    push_to_hub: bool = output("Upload the finished model.", False)
    hub_model_id: str | None = output("Its name on the Hub. The default is the folder's name.")
    hub_private_repo: bool = output("Make a private repository, and refuse a public one.", False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.validation_split and not self.dataset_name:
            raise InputError("--validation_split is for --dataset_name. Give --validation_file.")
        if self.compact_word_vectors and not self.word_vectors:
            raise InputError("--compact_word_vectors is for --word_vectors. Give that too.")

    @property
    def repository(self) -> str:
        return self.hub_model_id or self.output_dir.resolve().name
