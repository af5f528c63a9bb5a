"""The largest difference from transformers, on real models.

For a decoder it is in any token's log-probability, and for an encoder in any hidden state.
--embeddings compares `embed` with sentence-transformers, which must be installed.
"""

import gzip

import harness
import torch
import transformers

import foretell
from foretell.checkpoints.loading import StoredModel, load_backbone

DECODERS = "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M", "openai-community/openai-gpt"
ENCODERS = (
    "sentence-transformers/all-MiniLM-L6-v2",  # a BERT
    "distilbert/distilbert-base-uncased",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "sentence-transformers/all-mpnet-base-v2",
    "answerdotai/ModernBERT-base",
    "cross-encoder/nli-deberta-v3-base",
)
SENTENCE_ENCODERS = (
    "sentence-transformers/all-MiniLM-L6-v2",
    "sentence-transformers/all-mpnet-base-v2",
)
AWKWARD = ["", "  Padded.\n", "Café, naïve, 東京 🙂", "One<br />two\r\nthree"]


def compare_encoders(article: str, names: list[str]) -> None:
    """A ragged batch of pairs, one of them past ModernBERT's window and DeBERTa's exact buckets."""
    words = article.replace("<unk>", "").split()
    pairs = [(" ".join(words[:size]), " ".join(words[size : 2 * size])) for size in (90, 7)]
    for name in names:
        backbone, reference = load_backbone(name), transformers.AutoModel.from_pretrained(name)
        trees = [backbone.template.join(*map(backbone.tokenizer.encode, pair)) for pair in pairs]
        batch = backbone.pack(trees)
        theirs = transformers.AutoTokenizer.from_pretrained(name)
        inputs = theirs(*zip(*pairs, strict=True), padding=True, return_tensors="pt")
        real = inputs.attention_mask.bool()
        assert torch.equal(batch.tokens, inputs.input_ids[real]), name
        expected = reference(**inputs).last_hidden_state[real]
        difference = (backbone.transformer.eval()(batch) - expected).abs().max()
        print(f"{name}: {len(expected)} tokens, at most {difference:.1e} apart", flush=True)


def compare_decoders(article: str, names: list[str]) -> None:
    for name in names:
        is_gpt1 = name.endswith("openai-gpt")
        text, ours = article[: 1800 if is_gpt1 else 3600], StoredModel(name).tokenizer()
        # transformers splits GPT-1's words differently, so there both sides get our tokens.
        theirs = transformers.AutoTokenizer.from_pretrained(name)
        tokens = ours.encode(text) if is_gpt1 else theirs.encode(text, add_special_tokens=False)
        ids = torch.tensor([ours.start, *tokens])
        reference = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        expected = reference(ids[None, :-1]).logits[0].log_softmax(1).gather(1, ids[1:, None])[:, 0]
        items = foretell.load(name, device="cpu").score(text, by="token").items or []
        difference = (torch.tensor([item.log_prob for item in items]) - expected).abs().max()
        print(f"{name}: {len(items)} tokens, at most {difference:.1e} nats apart")


def compare_embeddings(article: str) -> None:
    from sentence_transformers import SentenceTransformer

    words = article.replace("<unk>", "").split()
    # The last size passes the token limit of both models.
    texts = [" ".join(words[size : 2 * size]) for size in (1, 7, 20, 60, 450)] + AWKWARD
    for name in SENTENCE_ENCODERS:
        ours = foretell.load(name, device="cpu").embed(texts)
        theirs = SentenceTransformer(name, device="cpu").encode(texts, normalize_embeddings=True)
        print(f"{name}: embeddings at most {abs(ours - theirs).max():.1e} apart")


@torch.no_grad()
def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--encoders", nargs="*", default=ENCODERS)
    parser.add_argument("--decoders", nargs="*", default=DECODERS)
    parser.add_argument("--embeddings", action="store_true")
    given = parser.parse_args()
    article = gzip.decompress((given.data / "wikitext-2/test-raw.txt.gz").read_bytes()).decode()
    compare_encoders(article, given.encoders)
    compare_decoders(article, given.decoders)
    if given.embeddings:
        compare_embeddings(article)


if __name__ == "__main__":
    main()
