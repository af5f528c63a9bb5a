"""The names of the files in a run folder."""

DESCRIPTION = "foretell.json"
WEIGHTS = "model.safetensors"
TOKENIZER = "tokenizer.json"
LEARNED = "learned.safetensors"
LOG = "metrics.jsonl"
REPORT = "report.html"
RESUME, RESUME_TENSORS = "resume.json", "resume.safetensors"  # only while training is unfinished
TRAINED = "trained.safetensors"  # the same; WEIGHTS then holds only those that are frozen
STUDENTS = "student1.", "student2."  # go before the names of a cascade's earlier stages' files
OF_STUDENTS = tuple(
    prefix + name for prefix in STUDENTS for name in (DESCRIPTION, WEIGHTS, TOKENIZER)
)
ALL = (
    *(DESCRIPTION, WEIGHTS, TRAINED, TOKENIZER, LEARNED, LOG, REPORT, RESUME, RESUME_TENSORS),
    *OF_STUDENTS,
)
