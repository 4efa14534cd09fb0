"""One rank of a real training run. It notes what it saw, and rank 1 has nothing to learn from in step 3."""

import json
import os
import sys
from pathlib import Path

from rlvr.cli import main
from rlvr.training import monitor, rollouts

seen = {"prompts": [], "weights": []}
sample, end_step, pay = rollouts.Rollouts.__call__, monitor.Monitor.on_step_end, rollouts._for_trl


def noting_prompts(self, prompts, trainer):
    seen["prompts"].append(sorted(set(prompts)))
    return sample(self, prompts, trainer)


def noting_weights(self, *arguments, model, **keywords):
    seen["weights"].append([weight.double().sum().item() for weight in model.parameters() if weight.requires_grad])
    return end_step(self, *arguments, model=model, **keywords)


def silent_on_rank_1(name, reward):
    return pay(name, lambda rollout: 0 if (os.environ["RANK"], len(seen["prompts"])) == ("1", 3) else reward(rollout))


rollouts.Rollouts.__call__, monitor.Monitor.on_step_end, rollouts._for_trl = (
    noting_prompts,
    noting_weights,
    silent_on_rank_1,
)
main(sys.argv[1:])
Path(f"rank{os.environ['RANK']}.json").write_text(json.dumps(seen))
