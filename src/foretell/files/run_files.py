"""The names of the files in a run folder."""

DESCRIPTION = "foretell.json"
WEIGHTS = "model.safetensors"
TOKENIZER = "tokenizer.json"
LEARNED = "learned.safetensors"
LOG = "metrics.jsonl"
REPORT = "report.html"
RESUME, RESUME_TENSORS = "resume.json", "resume.safetensors"  # only while training is unfinished
TRAINED = "trained.safetensors"  # the same; WEIGHTS then holds only those that are frozen
ALL = DESCRIPTION, WEIGHTS, TRAINED, TOKENIZER, LEARNED, LOG, REPORT, RESUME, RESUME_TENSORS
