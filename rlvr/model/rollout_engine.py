"""The live adapter on the vLLM engine that TRL drives: Unsloth's on shared weights, or TRL's own copy.

Every call goes through TRL's `vllm_generation`, never to the engine itself. That is where Unsloth attaches
the adapter (a direct call samples the base model), and where the engine wakes and goes back to sleep.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from rlvr.model.engine import Decoding, Request, Tokens
from rlvr.model.vllm_engine import sampling_fields


class RolloutEngine:
    def __init__(self, trainer: Any) -> None:
        self.trainer = trainer

    def generate(self, requests: Sequence[Request], decoding: Decoding) -> Iterator[tuple[int, Tokens]]:
        """TRL takes one set of sampling parameters for a batch, so the requests' own seeds go unused."""
        trainer, generation = self.trainer, self.trainer.vllm_generation
        if trainer._last_loaded_step != trainer.state.global_step:  # TRL does this before rollouts, not validation
            generation.sync_weights()
            trainer._last_loaded_step = trainer.state.global_step
        generation.generation_kwargs = sampling_fields(decoding)
        prompts = [list(request.prompt) for request in requests]
        completions = generation.generate(prompts=prompts, images=None, num_generations=1)[1]
        yield from enumerate(map(tuple, completions))
