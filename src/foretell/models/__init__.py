"""Models on disk: Foretell's run folders, and pretrained models in their publishers' formats."""
