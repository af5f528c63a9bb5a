"""Finding wrong entities: in some sentences one entity is removed, or is given another type."""

import random

import harness
from tagging import Document, documents

import foretell

SPOILED = {"train": 10, "dev": 20}  # sentences, in each of CrossNER's music files


def spoil(rows: list[Document], count: int) -> set[int]:
    """Change so many rows in place, and return their numbers, counted from 1."""
    draw, types = random.Random(0), sorted({it[2] for _, spans in rows for it in spans})
    chosen = draw.sample([at for at, (_, spans) in enumerate(rows) if spans], count)
    for at in chosen:
        spans = rows[at][1]
        start, end, kind = spans.pop(draw.randrange(len(spans)))
        if draw.random() < 0.5:
            spans.append((start, end, draw.choice([it for it in types if it != kind])))
    return {at + 1 for at in chosen}


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--base")
    given = parser.parse_args()
    for split, count in SPOILED.items():
        rows = documents(given.data / f"entities/music/{split}.conll")
        wrong = spoil(rows, count)
        records = [{"text": text, "spans": sorted(map(list, spans))} for text, spans in rows]
        ranked = foretell.review(records, base=given.base, device="cpu")
        hits = [it["row"] in wrong for it in ranked]
        result = {f"in the top {top}": sum(hits[:top]) for top in (count, 2 * count)}
        result["agrees with"] = sum(it["label"] == it["suggested"] for it in ranked) / len(rows)
        harness.show(f"{count} of {len(rows)}", result, *result)


if __name__ == "__main__":
    main()
