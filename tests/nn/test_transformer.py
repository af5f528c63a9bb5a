import numpy as np
import pytest
import torch
from conftest import FAMILIES, randomised, tiny
from torch.nn import functional

from foretell.nn import vocabulary
from foretell.nn.batch import pack
from foretell.nn.cache import KVCache
from foretell.nn.dropout import dropout
from foretell.nn.kernels import RMSNorm, project, squared_relu, store_by_columns
from foretell.tokens.tree import Tree

every_preset = pytest.mark.parametrize("preset", [*FAMILIES, "modern"])
close = torch.testing.assert_close


def random_trees(seed, layout):
    random = np.random.default_rng(seed)

    def tokens(length=None):
        return random.integers(23, size=length or random.integers(1, 8))

    if layout == "equal":
        return [Tree(tokens(6)) for _ in range(3)]
    most = 3 if layout == "branched" else 0
    counts = [most, *random.integers(most + 1, size=3)]
    return [Tree(tokens(), tuple(tokens() for _ in range(count))) for count in counts]


def one_at_a_time(model, trees):
    """Each path from root to leaf as a plain sequence of its own."""
    rows = []
    for trunk, branches in ((tree.trunk, tree.branches) for tree in trees):
        rows.append(model(pack([Tree(trunk)], causal=model.config.causal)))
        rows += [model(pack([Tree(np.append(trunk, branch))]))[len(trunk) :] for branch in branches]
    return torch.cat(rows)


def test_packing_follows_the_tree():
    first = Tree(np.arange(3), (np.arange(2), np.arange(2)))
    batch = pack([first, Tree(np.arange(2))])
    assert batch.positions.tolist() == [0, 1, 2, 3, 4, 3, 4, 0, 1]
    assert batch.previous.tolist() == [0, 0, 1, 2, 3, 2, 5, 7, 7]
    assert batch.rows.visible[0, 0, 6].tolist() == [True, True, True, False, False, True, True]


@every_preset
@pytest.mark.parametrize("layout", ["equal", "ragged", "branched"])
@pytest.mark.parametrize("seed", range(3))
def test_packed_equals_one_at_a_time_in_outputs_and_gradients(preset, layout, seed):
    model, trees = tiny(preset), random_trees(seed, layout)
    expected = one_at_a_time(model, trees)
    probe = torch.randn_like(expected)
    weights = [weight for name, weight in model.named_parameters() if name != "unembedding"]
    gradients = torch.autograd.grad((expected * probe).sum(), weights)
    for explicit in None, []:
        packed = model(pack(trees), weights=explicit)
        close(packed, expected, atol=1e-5, rtol=1e-4)
        close(torch.autograd.grad((packed * probe).sum(), weights), gradients, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("layout", ["equal", "ragged"])
def test_bidirectional_attention_sees_its_whole_example_and_no_other(layout):
    model, trees = tiny(causal=False), random_trees(0, layout)
    packed = model(pack(trees, causal=False))
    close(packed, one_at_a_time(model, trees), atol=1e-5, rtol=1e-4)
    assert not torch.allclose(packed[0], model(pack(trees))[0], atol=1e-3)


@every_preset
@pytest.mark.parametrize("steps", [[5], [3, 2], [1, 1, 1, 1, 1]])
@pytest.mark.parametrize("explicit", [False, True])
@torch.no_grad()
def test_cached_equals_uncached(preset, steps, explicit):
    model, rows = tiny(preset), np.array([[3, 1, 4, 1, 5], [9, 2, 6, 5, 3]])
    cache, outputs = KVCache(model.config.layers, capacity=5), []
    for part in np.split(rows, np.cumsum(steps)[:-1], axis=1):
        hidden = model(pack([Tree(row) for row in part]), cache, weights=[] if explicit else None)
        outputs.append(hidden.unflatten(0, (2, -1)))
    whole = model(pack([Tree(row) for row in rows]))
    close(torch.cat(outputs, dim=1).flatten(0, 1), whole, atol=1e-5, rtol=1e-4)


@every_preset
@pytest.mark.parametrize("layout", ["equal", "ragged", "branched"])
@pytest.mark.parametrize("explicit", [False, True])
@torch.no_grad()
def test_a_later_token_changes_no_earlier_output(preset, layout, explicit):
    model, batch = tiny(preset), pack(random_trees(1, layout))
    before = model(batch, weights=[] if explicit else None)
    for index in range(len(batch.tokens)):
        batch.tokens[index] = (batch.tokens[index] + 1) % 23
        after = model(batch, weights=[] if explicit else None)
        assert torch.equal(after[:index], before[:index])
        assert not torch.allclose(after[index], before[index])
        before = after


@pytest.mark.parametrize("tied", [True, False])
def test_chunked_token_loss_equals_cross_entropy(tied, monkeypatch):
    monkeypatch.setattr(vocabulary, "_CHUNK_LOGITS", 23 * 4)
    model, batch = tiny("gpt2", tied=tied), pack(random_trees(0, "ragged"))
    targets, weights = batch.tokens.flip(0), torch.rand(len(batch.tokens))
    plain = functional.cross_entropy(
        model(batch) @ model.output_matrix.T, targets, reduction="none"
    )
    chunked = vocabulary.token_loss(model(batch), model.output_matrix, targets, weights)
    close(chunked, plain @ weights)
    close(vocabulary.target_log_probs(model(batch), model.output_matrix, targets), -plain.detach())
    close(
        torch.autograd.grad(0.3 * chunked, list(model.parameters())),
        torch.autograd.grad(0.3 * plain @ weights, list(model.parameters())),
        atol=1e-5,
        rtol=1e-4,
    )


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_frozen_vocabulary_is_cast_a_slice_at_a_time(dtype, monkeypatch):
    monkeypatch.setattr(vocabulary, "_CHUNK_LOGITS", 4 * 1000)
    monkeypatch.setattr(vocabulary, "_SLICE_WEIGHTS", 300 * 16)
    hidden, matrix = torch.randn(10, 16, requires_grad=True), torch.randn(1000, 16).to(dtype)
    targets, weights = torch.randint(1000, (10,)), torch.rand(10)
    plain = functional.cross_entropy(hidden @ matrix.float().T, targets, reduction="none") @ weights
    with torch.profiler.profile(profile_memory=True) as profile:
        sliced = vocabulary.token_loss(hidden, matrix, targets, weights)
    assert max(event.self_cpu_memory_usage for event in profile.events()) == 300 * 16 * 4
    close(sliced, plain)
    close(*(torch.autograd.grad(loss, hidden) for loss in (sliced, plain)), atol=1e-5, rtol=1e-4)


def test_no_more_than_a_chunk_of_logits_is_ever_held(monkeypatch):
    monkeypatch.setattr(vocabulary, "_CHUNK_LOGITS", 8 * 1000)
    hidden, matrix = (
        torch.randn(400, 4, requires_grad=True),
        torch.randn(1000, 4, requires_grad=True),
    )
    with torch.profiler.profile(profile_memory=True) as profile:
        vocabulary.token_loss(hidden, matrix, torch.arange(400), torch.ones(400)).backward()
    assert max(event.self_cpu_memory_usage for event in profile.events()) == 8 * 1000 * 4


@pytest.mark.parametrize("rows", [1, 3, 16, 17])
@pytest.mark.parametrize("threads", [1, 2, 7])
@pytest.mark.parametrize("biased", [False, True])
def test_a_product_split_over_threads_equals_the_plain_one(monkeypatch, rows, threads, biased):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    layer, inputs = torch.nn.Linear(258, 513, biased), torch.randn(rows, 258)
    plain = layer(inputs)
    store_by_columns(layer)
    assert layer.weight.stride() == (1, 513)
    close(project(inputs, layer.weight, layer.bias), plain)


@pytest.mark.parametrize("branches", [(), (np.arange(4), np.arange(3))])
def test_attention_in_bands_equals_the_fused_kernel(monkeypatch, branches):
    monkeypatch.setattr("foretell.nn.attention._BAND", 4)
    model, batch = tiny("llama"), pack([Tree(np.arange(11), branches), Tree(np.arange(6))])
    fused = model(batch)
    model.train().attention_dropout = 1e-12  # which drops nothing, but takes the explicit path
    torch.testing.assert_close(model(batch), fused, atol=1e-5, rtol=0)


def test_rms_norm_equals_pytorchs_in_outputs_and_gradients():
    inputs, results = torch.randn(5, 8, requires_grad=True), []
    for kind in RMSNorm, torch.nn.RMSNorm:
        norm = randomised(kind(8, eps=0.1))
        outputs = norm(inputs)
        results.append([outputs, *torch.autograd.grad(outputs.sin().sum(), [inputs, norm.weight])])
    torch.testing.assert_close(*results)


def test_squared_relu_and_its_gradient():
    inputs = torch.randn(40, dtype=torch.double, requires_grad=True)
    close(squared_relu(inputs), inputs.clamp(min=0) ** 2)
    assert torch.autograd.gradcheck(squared_relu, inputs)


def test_dropout_keeps_the_mean_and_draws_independent_seeded_masks():
    torch.manual_seed(0)
    first, second = (dropout(torch.ones(300, 300), 0.25) for _ in range(2))
    assert first.mean() == pytest.approx(1, abs=0.01)
    assert (first == 0).float().mean() == pytest.approx(0.25, abs=0.01)
    assert ((first == 0) & (second == 0)).float().mean() == pytest.approx(0.25**2, abs=0.005)
    torch.manual_seed(0)
    assert torch.equal(dropout(torch.ones(300, 300), 0.25), first)


@pytest.mark.parametrize("tied", [False, True])
def test_a_second_pass_adds_to_the_embeddings_gradient(tied):
    model, tokens = tiny(tied=tied), torch.tensor([1, 2, 2, 5])
    gradients = []
    for _ in range(2):
        hidden = model(pack([Tree(tokens.numpy())]))
        vocabulary.token_loss(hidden, model.output_matrix, tokens, torch.ones(4)).backward()
        gradients.append(model.embedding.grad.clone())
    close(gradients[1], 2 * gradients[0])
