"""One file for each kind of likelihood. Nothing outside this folder asks which kind a model has."""
