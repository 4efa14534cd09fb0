"""rlvr beside its peers, on the same work. `python -m benchmarks --help` lists the flags."""
