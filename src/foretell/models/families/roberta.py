"""RoBERTa (Liu et al., 2019) and XLM-RoBERTa: BERT, with positions that start after padding's."""

from dataclasses import replace

from foretell.models.families.bert import BERT
from foretell.models.family import Classifier, Settings
from foretell.nn.config import Config

UNUSED_POSITIONS = 2


def with_context(config: Config, change: int) -> Config:
    return replace(config, context=config.context + change)


def _settings(config: Config) -> Settings:
    return BERT.settings(with_context(config, UNUSED_POSITIONS)) | {"pad_token_id": 1}


ROBERTA = replace(
    BERT,
    kind="roberta",
    class_prefix="Roberta",
    classifier=Classifier("classifier.dense", "tanh", "classifier.out_proj"),
    config=lambda settings: with_context(BERT.config(settings), -UNUSED_POSITIONS),
    settings=_settings,
    supported=BERT.supported | {"pad_token_id": (1,)},
    prefix="roberta.",
    unused_positions=UNUSED_POSITIONS,
    pair_separators=2,
)
FAMILIES = [ROBERTA, replace(ROBERTA, kind="xlm-roberta", class_prefix="XLMRoberta")]
