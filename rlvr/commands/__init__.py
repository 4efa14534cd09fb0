"""One module a command: its `Options`, and a function that does the work and returns what `--json` prints.

Only this layer and the audit know both the trainer and the evaluator.
"""
