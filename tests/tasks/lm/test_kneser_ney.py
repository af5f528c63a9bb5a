"""The table of n-grams, against Kneser-Ney written out with dictionaries."""

import re
from collections import Counter

import numpy as np
import pytest
from conftest import prose

from foretell.nn.batch import pack
from foretell.tasks.lm import mixing
from foretell.tasks.lm.corpus import tokenise
from foretell.tasks.lm.kneser_ney import count_ngrams
from foretell.tokens.tokenizer import train_characters
from foretell.tokens.tree import Tree

ALPHABET = "a b7É.字cd"


def brute_force(passages, order, vocab_size):
    """Return a function from a context to the probability of each next token."""
    occurrences, extensions = Counter(), {}
    for number, passage in enumerate(passages):
        for stop in range(2, len(passage) + 1):
            for start in range(max(0, stop - order), stop):
                ngram = tuple(passage[start:stop])
                has_no_longer = start == 0 or len(ngram) == order
                before = (number, start) if has_no_longer else passage[start - 1]
                extensions.setdefault(ngram, set()).add(before)
                occurrences[ngram] += 1
    counts = {ngram: len(before) for ngram, before in extensions.items()}
    having = Counter((len(ngram), count) for ngram, count in counts.items())

    def discounted(ngram):
        text = "".join(ALPHABET[token] for token in ngram)
        is_kept = occurrences[ngram] > 1 or re.fullmatch(".| ?[a-zÉ]* ?", text)
        if ngram not in counts or not is_kept:
            return 0
        n = {count: max(1, having[len(ngram), count]) for count in range(1, 5)}
        k = min(3, counts[ngram])
        discount = k - (k + 1) * n[1] / (n[1] + 2 * n[2]) * n[k + 1] / n[k]
        return counts[ngram] - min(k, max(0.1, discount))

    def probabilities(context):
        shorter = probabilities(context[1:]) if context else np.full(vocab_size, 1 / vocab_size)
        ngrams = [(*context, token) for token in range(vocab_size)]
        if not (total := sum(counts.get(ngram, 0) for ngram in ngrams)):
            return shorter
        kept = np.array([discounted(ngram) for ngram in ngrams]) / total
        return kept + (1 - kept.sum()) * shorter

    return probabilities


def counted(passages, order, vocabulary):
    positions = np.concatenate([np.arange(len(passage)) for passage in passages])
    return count_ngrams(np.concatenate(passages), positions, order, vocabulary)


def after_each_token(counts, tree):
    return counts.probabilities(counts.contexts_in(pack([tree])))


@pytest.mark.parametrize("seed", range(12))
def test_probabilities_equal_those_of_brute_force(seed):
    random = np.random.default_rng(seed)
    order, vocab_size = int(random.choice([2, 3, 5, 10])), int(random.integers(3, 9))
    odds = random.dirichlet(np.full(vocab_size - 1, 0.5))  # the last token never occurs
    lengths = random.integers(2, random.choice([4, 30, 300]), random.integers(1, 12))
    passages = [random.choice(vocab_size - 1, length, p=odds).tolist() for length in lengths]
    text = passages[0][:30] + random.integers(vocab_size, size=15).tolist()

    counts = counted(passages, order, ALPHABET[:vocab_size])
    found = after_each_token(counts, Tree(np.array(text)))
    reference = brute_force(passages, order, vocab_size)
    expected = [reference(text[: stop + 1][1 - order :]) for stop in range(len(text))]
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-7)
    np.testing.assert_allclose(found.sum(axis=1), 1, atol=1e-5)
    assert found.min() > 0


def test_a_text_of_one_token_leaves_the_others_possible():
    found = after_each_token(counted([np.zeros(200_000, int)], 10, "abc"), Tree(np.zeros(12, int)))
    assert found.min() > 0 and found[-1, 0] > 0.999


def test_a_context_follows_its_branch_and_stops_at_its_example():
    counts = counted([[0, 1]], 4, ALPHABET)
    trees = [Tree(np.array([1, 2]), (np.array([3, 4]), np.array([5]))), Tree(np.array([6]))]
    expected = [[1, -1, -1], [2, 1, -1], [3, 2, 1], [4, 3, 2], [5, 2, 1], [6, -1, -1]]
    assert counts.contexts_in(pack(trees)).tolist() == expected


@pytest.mark.parametrize("copies", [1, 2])
def test_the_table_leads_through_a_passage_only_if_it_is_repeated(copies):
    secret = "#7394X05816"
    text = " ".join(f"{prose(300, seed)} {secret}" for seed in range(copies))
    tokenizer = train_characters([text])
    counts = counted(
        [tokenizer.encode(text)], 10, [tokenizer.decode([at]) for at in range(len(tokenizer))]
    )
    tokens = tokenizer.encode(secret)
    likeliest = after_each_token(counts, Tree(tokens[:-1])).argmax(axis=1)
    assert (likeliest == tokens[1:]).mean() == copies - 1


def test_the_table_spells_words_that_occur_once_but_does_not_tell_their_order():
    def table(words):
        tokens = [ALPHABET.index(character) for character in f" {words} "]
        return counted([tokens], 10, ALPHABET).keys.tolist()

    assert table("abc ddd É") == table("ddd É abc") != table("acb ddd É")


def test_a_long_text_is_counted_in_even_stretches_that_keep_to_their_passages(monkeypatch):
    monkeypatch.setattr(mixing, "_MAX_TOKENS", 12)
    monkeypatch.setattr(mixing, "_STRETCH", 4)
    texts = ["abcdefghijk", "lmnopqrstuvwxyzAB"]
    tokenizer = train_characters(texts)
    corpus = tokenise([[text] for text in texts], tokenizer, ends=False, characters=None)
    tokens, positions = mixing._counted_part(corpus)
    assert tokenizer.decode(tokens.tolist()).replace("<|endoftext|>", "^") == "^abcjk^lstuv"
    assert positions.tolist() == [0, 1, 2, 3, 0, 1, 0, 1, 0, 1, 2, 3]
