"""DeBERTa's attention over long rows, which trains in bf16 on a CPU."""

import pytest
import torch
from conftest import prose

from foretell.checkpoints.loading import load_backbone
from foretell.nn import block


@pytest.mark.parametrize("counts", [(120, 30), (110, 110), (126,)])
def test_they_stay_nearly_as_close_to_fp32(encoders, monkeypatch, counts):
    backbone, kinds, attend = load_backbone(encoders["deberta-v2"].folder), set(), block.attend
    tokens = backbone.tokenizer.encode(prose(200))
    batch = backbone.pack([backbone.template.join(tokens[:count]) for count in counts])
    direction = torch.randn(len(batch.tokens), 32, generator=torch.Generator().manual_seed(0))

    def noting(query, *others):
        kinds.add(query.dtype)
        return attend(query, *others)

    def states_and_gradient(bf16):
        with torch.autocast("cpu", torch.bfloat16, bf16):
            states = backbone.transformer.eval()(batch).float()
        table = backbone.transformer.relative_embedding
        return states.detach(), *torch.autograd.grad((states * direction).sum(), table)

    def errors():
        pairs = zip(states_and_gradient(bf16=True), exact, strict=True)
        return torch.stack([(found - wanted).norm() / wanted.norm() for found, wanted in pairs])

    exact = states_and_gradient(bf16=False)
    monkeypatch.setattr(block, "attend", noting)
    in_bf16 = errors()
    assert kinds == {torch.bfloat16}
    monkeypatch.setattr("foretell.nn.transformer._LONG_ROW", 1000)
    assert (in_bf16 < 3 * errors()).all() and (in_bf16 < 0.1).all()
    assert torch.float32 in kinds


def test_they_take_dropout(encoders):
    backbone = load_backbone(encoders["deberta-v2"].folder)
    batch = backbone.pack([backbone.template.join(backbone.tokenizer.encode(prose(200))[:120])])
    transformer = backbone.transformer.train()
    transformer.attention_dropout = 0.5
    with torch.autocast("cpu", torch.bfloat16):
        first, second = transformer(batch), transformer(batch)
    assert first.isfinite().all() and not torch.equal(first, second)
