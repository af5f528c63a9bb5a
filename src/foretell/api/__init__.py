"""The Python interface: `train`, `load`, and the class of model that they return for each task."""
