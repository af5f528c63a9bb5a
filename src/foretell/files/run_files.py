"""The names of the files in a run folder."""

DESCRIPTION = "foretell.json"
WEIGHTS = "model.safetensors"
TOKENIZER = "tokenizer.json"
LOG = "metrics.jsonl"
REPORT = "report.html"
RESUME, RESUME_TENSORS = "resume.json", "resume.safetensors"  # only while training is unfinished
ALL = DESCRIPTION, WEIGHTS, TOKENIZER, LOG, REPORT, RESUME, RESUME_TENSORS
