import pytest
import torch
from torch.nn import functional

from foretell.nn import kernels
from foretell.nn.linear import Linear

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


@needs_onednn
@pytest.mark.parametrize("by_columns", [False, True])
@pytest.mark.parametrize("biased", [False, True])
def test_the_product_of_many_rows_equals_the_plain_one(swapped, monkeypatch, by_columns, biased):
    calls, product = [], kernels._with_avx512
    monkeypatch.setattr(kernels, "_HAS_AVX512", True)
    monkeypatch.setattr(
        kernels, "_with_avx512", lambda *args: calls.append(len(args[0])) or product(*args)
    )
    layer = torch.nn.Linear(258, 513, biased)
    if by_columns:
        kernels.store_by_columns(layer)
    for rows in 48, 49, 64, 130:
        inputs = torch.randn(rows, 300)[:, :258]
        with torch.inference_mode():
            outputs = kernels.project(inputs, layer.weight, layer.bias)
        torch.testing.assert_close(outputs, layer(inputs))
        assert outputs.is_contiguous()
    assert calls == [49, 64, 130]


@needs_onednn
def test_an_adapter_trains_beside_that_product(swapped, monkeypatch):
    layer, inputs, gradients = Linear(258, 513), torch.randn(70, 258, requires_grad=True), []
    layer.weight.data, layer.bias.data = torch.randn(513, 258).half() / 16, torch.randn(513)
    layer.requires_grad_(False).add_adapter(4)
    for has_avx512 in True, False:
        monkeypatch.setattr(kernels, "_HAS_AVX512", has_avx512)
        loss = layer(inputs).square().mean()
        gradients.append(torch.autograd.grad(loss, [inputs, layer.adapter.up]))
    torch.testing.assert_close(*gradients)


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
