import pytest
import torch
from torch.nn import functional

from foretell.nn import kernels

needs_onednn = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="no oneDNN")


@pytest.fixture
def swapped(monkeypatch):
    """Act as on AMD, and collect the rows of each product that goes to oneDNN."""
    rows, by_rows = [], kernels._by_rows
    monkeypatch.setattr(kernels, "_IS_AMD", True)
    monkeypatch.setattr(
        kernels, "_by_rows", lambda *args: rows.append(len(args[0])) or by_rows(*args)
    )
    torch.manual_seed(0)
    return rows


@needs_onednn
@pytest.mark.parametrize("biased", [False, True])
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_one_texts_product_equals_the_plain_one(swapped, biased, mode):
    layer = torch.nn.Linear(258, 513, biased)
    for rows in 0, 1, 2, 8, 13, 48, 49:
        inputs = torch.randn(rows, 300)[:, :258]
        with mode():
            outputs = kernels.project(inputs, layer.weight, layer.bias)
        torch.testing.assert_close(outputs, layer(inputs))
        assert outputs.is_contiguous()
    assert swapped == [2, 8, 13, 48]


def test_training_autocast_and_exports_take_the_plain_product(swapped):
    class Projection(torch.nn.Linear):
        def forward(self, inputs):
            return kernels.project(inputs, self.weight)

    layer, inputs = Projection(258, 513), torch.randn(5, 258)
    layer(inputs).sum().backward()
    torch.testing.assert_close(layer.weight.grad, inputs.sum(dim=0).expand(513, -1))
    with torch.no_grad():
        with torch.autocast("cpu", torch.bfloat16):
            assert layer(inputs.bfloat16()).dtype == torch.bfloat16
        rows = {0: torch.export.Dim("rows")}
        exported = torch.export.export(layer, (inputs,), dynamic_shapes=[rows]).module()
        more = torch.randn(60, 258)
        torch.testing.assert_close(exported(more), functional.linear(more, layer.weight))
    assert not swapped
