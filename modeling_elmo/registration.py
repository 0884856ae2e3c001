"""Registering the model with transformers' Auto classes, without importing transformers early."""

import sys

from .import_hook import AfterImport


def register_with_transformers() -> None:
    """Register now if transformers is imported, or else at the end of its import."""
    if "transformers" in sys.modules:
        _register()
    else:
        sys.meta_path.insert(0, AfterImport("transformers", _register))


def _register() -> None:
    from transformers import (
        AutoConfig,
        AutoModel,
        AutoModelForCausalLM,
        AutoModelForQuestionAnswering,
        AutoModelForSequenceClassification,
        AutoModelForTokenClassification,
        AutoTokenizer,
    )

    from .model.auto_classes import (
        ElmoConfig,
        ElmoForLanguageModeling,
        ElmoForQuestionAnswering,
        ElmoForSequenceClassification,
        ElmoForTokenClassification,
        ElmoModel,
        ElmoTokenizer,
    )

    # exist_ok: a model may already have been loaded as remote code in this process.
    AutoConfig.register(ElmoConfig.model_type, ElmoConfig, exist_ok=True)
    AutoTokenizer.register(ElmoConfig, ElmoTokenizer, exist_ok=True)
    AutoModel.register(ElmoConfig, ElmoModel, exist_ok=True)
    AutoModelForCausalLM.register(ElmoConfig, ElmoForLanguageModeling, exist_ok=True)
    AutoModelForQuestionAnswering.register(ElmoConfig, ElmoForQuestionAnswering, exist_ok=True)
    AutoModelForSequenceClassification.register(
        ElmoConfig, ElmoForSequenceClassification, exist_ok=True
    )
    AutoModelForTokenClassification.register(ElmoConfig, ElmoForTokenClassification, exist_ok=True)
