"""Are the words that `predict --explain` ranks highest the ones that the prediction rests on?

Remove each text's top three words, or three at random, and see how far the probability of the
predicted label falls. The shortened texts are predicted afresh, with no help from the explanation.
"""

import json
import random
import statistics

from harness import parser
from scipy import stats

import foretell

REMOVED = 3


def without(text: str, words: list[dict]) -> str:
    for word in sorted(words, key=lambda it: -it["start"]):
        text = text[: word["start"]] + text[word["end"] :]
    return " ".join(text.split())


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--model", help="a run on few-labels/sst2; by default, train one")
    arguments.add_argument("--rows", type=int, default=200)
    arguments.add_argument("--draws", type=int, default=5, help="of random words, for each row")
    options = arguments.parse_args()
    folder = options.data / "few-labels" / "sst2"
    if options.model:
        model = foretell.Classifier.load(options.model, device="cpu")
    else:
        model = foretell.train("classify", folder / "train.jsonl", device="cpu")

    rows = map(json.loads, (folder / "test.jsonl").read_bytes().splitlines())
    texts = [row["text"] for row in rows if len(row["text"].split()) > REMOVED][: options.rows]
    predictions, draw = model.predict(texts, explain=True), random.Random(0)

    def falls(choose) -> list[float]:
        pairs = zip(texts, predictions, strict=True)
        after = model.predict([without(text, choose(it["words"])) for text, it in pairs])
        return [
            old["probabilities"][old["label"]] - new["probabilities"][old["label"]]
            for old, new in zip(predictions, after, strict=True)
        ]

    top = falls(lambda words: sorted(words, key=lambda it: -it["effect"])[:REMOVED])
    draws = [falls(lambda words: draw.sample(words, REMOVED)) for _ in range(options.draws)]
    chance = [statistics.fmean(row) for row in zip(*draws, strict=True)]
    figures = {
        "rows": len(texts),
        "fall_without_top_words": statistics.fmean(top),
        "fall_without_random_words": statistics.fmean(chance),
        "difference_interval": list(stats.ttest_rel(top, chance).confidence_interval()),
        "rows_where_top_falls_more": sum(a > b for a, b in zip(top, chance, strict=True)),
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
