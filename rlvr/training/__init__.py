"""TRL's GRPO trainer and the little we add to it.

One step: `schedule` picks problems, `rollouts` samples and grades them, TRL turns rewards into advantages,
`trainer` spends backward passes only where there is signal, and `monitor` logs, validates and saves.

Nothing is imported here, because Unsloth has to be imported before Transformers and TRL.
"""
