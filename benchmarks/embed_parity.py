"""The largest difference between `embed` and sentence-transformers, which must be installed."""

import gzip

import harness

import foretell

MODELS = "sentence-transformers/all-MiniLM-L6-v2", "sentence-transformers/all-mpnet-base-v2"
AWKWARD = ["", "  Padded.\n", "Café, naïve, 東京 🙂", "One<br />two\r\nthree"]


def main() -> None:
    path = harness.parser(__doc__).parse_args().data / "wikitext-2" / "test-raw.txt.gz"
    from sentence_transformers import SentenceTransformer

    words = gzip.decompress(path.read_bytes()).decode().replace("<unk>", "").split()
    # The last passes the token limit of both models.
    texts = [" ".join(words[size : 2 * size]) for size in (1, 7, 20, 60, 450)] + AWKWARD
    for name in MODELS:
        ours = foretell.load(name, device="cpu").embed(texts)
        theirs = SentenceTransformer(name, device="cpu").encode(texts, normalize_embeddings=True)
        print(f"{name}: at most {abs(ours - theirs).max():.1e} apart")


if __name__ == "__main__":
    main()
