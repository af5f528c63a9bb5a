"""A tagger's run says when its confidences rest on too few entities to be probabilities."""

from conftest import records_for, write_jsonl

import foretell


def test_a_few_held_out_sentences_claim_no_calibration(encoders, command, tmp_path):
    base, data = encoders["bert"].folder, write_jsonl(tmp_path / "a.jsonl", records_for("tag", 60))
    result = command("train", "tag", data, "--base", base, "--out", tmp_path / "run")
    assert "a confidence only ranks the entities" in " ".join(result.out.split())
    assert "only ranks the entities" in (tmp_path / "run/report.html").read_text("utf-8")
    assert foretell.train("tag", data, base=base).summary["valid"]["calibrated"] is False


def test_enough_validation_entities_calibrate_it(encoders):
    rows, valid = records_for("tag", 60), records_for("tag", 200, seed=1)
    summary = foretell.train("tag", rows, valid=valid, base=encoders["bert"].folder).summary
    assert summary["valid"]["calibrated"] is True and "ranks" not in summary["validation"]
