"""What an export's card says of its figures."""

from types import SimpleNamespace

from foretell.export.card import opening

SOURCE = "The figures are of a linear probe, by cross-validation on 30 rows."


def card(**summary):
    checkpoint = SimpleNamespace(summary=summary or None, origin={})
    return opening(checkpoint, SimpleNamespace(head="sequence"), "transformers")


def test_the_card_says_whose_figures_they_are_and_gives_their_intervals():
    valid = {"accuracy": 0.0, "accuracy_interval": [0, 0.1135], "mae": 2.5, "pearson": None}
    text = card(validation=SOURCE, valid=valid | {"mistakes": [{"text": "secret"}]})
    assert f"{SOURCE}\n\n- accuracy 0.000 (95%: 0.000 to 0.114)\n" in text
    assert "- mae 2.500 (no interval is known)" in text
    assert "secret" not in text and "pearson" not in text


def test_a_card_with_no_figures_claims_none():
    assert SOURCE in card(validation=SOURCE, valid={})
    assert "measured" not in card(validation=SOURCE, valid={}) + card()
