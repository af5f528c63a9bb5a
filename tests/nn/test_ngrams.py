import numpy as np
import pytest
import torch
from conftest import prose, tiny

import foretell
from foretell.nn.batch import pack
from foretell.nn.cache import KVCache
from foretell.tokens.tree import Tree
from foretell.training.rows import RowAdam

NGRAMS = {"longest_ngram": 4, "ngram_rows": 1009}


def test_a_vector_depends_on_the_last_few_tokens_alone():
    table = tiny(**NGRAMS).ngram_embedding

    def last(*tokens):
        return table(pack([Tree(np.array([9, 9])), Tree(np.array(tokens))]), None)[-1]

    assert last(7, 1, 2, 3, 4).equal(last(8, 1, 2, 3, 4))
    assert not last(7, 1, 2, 3, 4).equal(last(7, 5, 2, 3, 4))
    assert last(3).equal(table(pack([Tree(np.array([3]))]), None)[0])


@torch.no_grad()
@pytest.mark.parametrize("seed", range(5))
def test_branches_and_the_cache_give_the_states_of_plain_sequences(seed):
    model, random = tiny(**NGRAMS), np.random.default_rng(seed)
    trunk, *branches = (random.integers(23, size=random.integers(1, 6)) for _ in range(3))
    whole = np.concatenate([trunk, branches[1]])
    plain = model(pack([Tree(whole)]))
    branched = model(pack([Tree(trunk, tuple(branches))]))[-len(branches[1]) :]
    torch.testing.assert_close(branched, plain[len(trunk) :], atol=1e-4, rtol=0)
    cache = KVCache(2, 32)
    steps = [model(pack([Tree(tokens)]), cache) for tokens in (trunk, *branches[1][:, None])]
    torch.testing.assert_close(torch.cat(steps), plain, atol=1e-4, rtol=0)


@pytest.mark.parametrize("sparse", [False, True])
def test_each_row_gets_adams_update_on_the_steps_that_read_it(sparse):
    torch.manual_seed(0)
    table = torch.randn(5, 1, requires_grad=True)
    rows = [row.detach().clone().requires_grad_() for row in table]
    ours = RowAdam(table, lr=0.1, weight_decay=0.3)
    theirs = torch.optim.AdamW(rows, 0.1, betas=(0.0, 0.99), weight_decay=0.3)
    for _ in range(20):
        read = torch.randint(4, (3,))
        torch.nn.functional.embedding(read, table, sparse=sparse).sin().sum().backward()
        sum(rows[index].sin() for index in read).backward()
        for optimiser in ours, theirs:
            optimiser.step()
            optimiser.zero_grad()
    torch.testing.assert_close(table, torch.stack(rows), atol=1e-4, rtol=0)


def test_the_default_model_learns_its_table_and_counts_it(tmp_path):
    model = foretell.train("lm", [prose(600)], out=tmp_path, steps=5)
    transformer = model._checkpoint.backbone.transformer
    assert transformer.ngram_embedding.table.count_nonzero() > 0
    assert transformer.config.weights == sum(
        weight.numel() for weight in transformer.parameters() if weight.ndim == 2
    )
    assert foretell.load(tmp_path).score("the cat") == model.score("the cat")
