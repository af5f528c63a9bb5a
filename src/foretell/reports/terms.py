"""What a report's terms mean, in a line each."""

from typing import Any

_TERMS = {  # a key of the metrics -> the terms that it brings onto the page
    "loss": {"loss": "The error that training lowers. Lower is better."},
    "accuracy": {
        "accuracy": "The share of answers that are right.",
        "95% interval": "Where the figure is likely to lie on much more data like this.",
    },
    "accuracy_normalised": {
        "accuracy normalised": "The accuracy when each option's score is divided by its tokens."
    },
    "majority_baseline": {
        "majority baseline": "The accuracy of always giving the commonest label."
    },
    "classes": {
        "precision": "Of the times that the model gave a label, the share that were right.",
        "recall": "Of the times that a label was the true one, the share that the model found.",
        "F1": "The harmonic mean of precision and recall: high only if both are.",
        "macro F1": "The mean F1 of the classes, so a rare class counts as much as a common one.",
        "support": "How often a label is the true one in this data.",
    },
    "micro_f1": {
        "micro F1": "The F1 of all labels counted together, so common labels count for more.",
        "exact match": "The share of texts with every label right, and none too many.",
    },
    "entity_f1": {
        "entity F1": "The F1 of whole entities. One is right only if its start, end and type are."
    },
    "thresholds": {
        "confidence": "The probability that the model gives to its own answer.",
        "threshold": "The least confidence at which an answer is given.",
    },
    "temperature": {
        "temperature": "Fitted after training so that confidence matches accuracy. "
        "Above 1, it makes the model less sure."
    },
    "mae": {
        "pearson": "How closely predictions and labels follow a straight line, from -1 to 1.",
        "spearman": "How closely they agree in order, from -1 to 1.",
        "mae": "The mean absolute error, in the labels' units.",
        "rmse": "The root of the mean squared error, in which large errors count for more.",
    },
    "perplexity": {
        "log prob": "The natural logarithm of the probability of all of the text.",
        "perplexity": "Among how many tokens the model is in effect guessing. Lower is better.",
        "bits per byte": "The loss for each byte of text, which compares across tokenizers.",
        "unknown tokens": "Characters that are not in the model's vocabulary.",
        "window": "The most tokens that the model read at once.",
        "stride": "The tokens from the start of one window to the start of the next.",
    },
}


def terms_for(metrics: dict[str, Any]) -> dict[str, str]:
    return {term: line for key in _TERMS if key in metrics for term, line in _TERMS[key].items()}
