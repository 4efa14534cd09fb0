"""The engine on vLLM: one `LLM` serves both arms, and a `LoRARequest` is all that tells them apart."""

import gc
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache
from itertools import count
from typing import Any, TypeVar

from rlvr import hardware
from rlvr.model import Decoding, Query, Request, Sample
from rlvr.model.adapters import Adapter
from rlvr.model.source import Model
from rlvr.notices import CACHE_TOO_SMALL, UserError, is_out_of_memory, note, warn
from rlvr.types import Json, Tokens

os.environ.setdefault("VLLM_LOGGING_LEVEL", "WARNING")
# vLLM would compile this sampler at start-up, with an nvcc that a machine with only a driver lacks.
os.environ.setdefault("VLLM_USE_FLASHINFER_SAMPLER", "0")
# In-process, the engine needs no `__main__` guard in a user's script, and its errors reach us as they are.
os.environ.setdefault("VLLM_ENABLE_V1_MULTIPROCESSING", "0")

T = TypeVar("T")

RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
USUAL_LENGTH = 4096
# vLLM's memory plan leaves out the logits of scored prompts, so keep prefill chunks small and leave headroom.
CHUNK_TOKENS = 2048
GPU_MEMORY = 0.8
SEQUENCES = 256
RETRIES = 3
_FREE_AND_TOTAL = re.compile(r"Free memory on device.*?\(([\d.]+)/([\d.]+) GiB\)")


@dataclass(frozen=True)
class GpuLimits:
    """What an engine asks of the GPU. It decides the speed, and not the completions."""

    share: float
    sequences: int
    """How many are decoded at once."""
    graphs: bool = True
    """Whether steps are compiled and recorded as CUDA graphs."""

    def __str__(self) -> str:
        graphs = "" if self.graphs else ", no CUDA graphs"
        return f"{self.share:.0%} of the GPU, {self.sequences} sequences at once{graphs}"


class VllmEngine:
    def __init__(
        self, model: Model, adapter: Adapter | None = None, gpu_memory: float | None = None, tensor_parallel: int = 1
    ) -> None:
        if hardware.gpus() and tensor_parallel > len(hardware.gpus()):
            raise UserError(f"Only {len(hardware.gpus())} GPU(s) are visible. Lower --tensor-parallel.")
        self.model, self.tensor_parallel = model, tensor_parallel
        self.limits = GpuLimits(gpu_memory or GPU_MEMORY, SEQUENCES, graphs=bool(hardware.gpus()))
        self.rank = lora_rank(adapter.rank) if adapter else 0
        self.layers = adapter.layers if adapter else frozenset()
        self.longest_query = model.context
        self.length = min(model.context, USUAL_LENGTH)
        self._llm: Any = None
        self._loras: dict[str, Any] = {}
        self._copies = ExitStack()
        self._names = count()

    def generate(self, requests: Sequence[Request], decoding: Decoding) -> Iterator[tuple[int, Sample]]:
        """Decode one arm at a time. In a mixed batch, vLLM's CPU kernels apply the adapter to the base rows too."""
        for adapter in dict.fromkeys(request.adapter for request in requests):
            arm = [index for index, request in enumerate(requests) if request.adapter == adapter]
            jobs = [(requests[index].prompt, sampling_fields(decoding, requests[index])) for index in arm]
            for job, output in self._run(jobs, adapter):
                yield arm[job], sample_of(output)

    def score(self, queries: Sequence[Query], adapter: Adapter | None = None) -> Iterator[tuple[int, list[float]]]:
        for index, output in self._run(list(map(_score_job, queries)), adapter):
            query = queries[index]
            steps = [*(output.prompt_logprobs or [])[len(query.context) :], output.outputs[0].logprobs[0]]
            yield index, [step[token].logprob for step, token in zip(steps, query.continuation, strict=True)]

    def close(self) -> None:
        if self._llm is not None:
            self._llm.llm_engine.engine_core.shutdown()  # `LLM` has no public way to let go of the GPU
            self._llm = None
            gc.collect()  # vLLM lets go of a compiled model only once its engine has been collected
            hardware.release_memory()
        self._loras.clear()
        self._copies.close()

    def arguments(self) -> Json:
        """What `LLM` is started with, in training and in evaluation."""
        lora: Json = {
            "enable_lora": True,
            "max_lora_rank": self.rank,
            "max_loras": 1,
            # By default vLLM adapts the output layer too, which costs time and breaks scored prompts on its CPU build.
            "lora_target_modules": sorted(self.layers),
        }
        # On these cards vLLM's first choice is FlashInfer, which needs nvcc.
        blackwell = any(int(gpu.capability) == 10 for gpu in hardware.gpus())
        return (lora if self.rank else {}) | {
            "attention_backend": "FLASH_ATTN" if blackwell else None,
            "model": self.model.weights,
            "language_model_only": True,  # a vision-language model then needs no processor and no memory for images
            "dtype": self.model.dtype,
            "quantization": "bitsandbytes" if self.model.load_in_4bit else None,
            "max_model_len": self.length,
            "max_num_batched_tokens": CHUNK_TOKENS,
            "logprobs_mode": "processed_logprobs",  # after the temperature, as the trainer's are
            "gpu_memory_utilization": self.limits.share,
            "max_num_seqs": self.limits.sequences,
            "enforce_eager": not self.limits.graphs,
            "tensor_parallel_size": self.tensor_parallel,
            # Under a launcher, each process runs an engine of its own on the GPU that it was given.
            "distributed_executor_backend": "external_launcher" if hardware.world_size() > 1 else None,
            "generation_config": "vllm",
            "seed": 0,
        }

    def _run(self, jobs: Sequence[tuple[Tokens, Json]], adapter: Adapter | None) -> Iterator[tuple[int, Any]]:
        """Queue every job, then yield outputs as they finish; `LLM.generate` would hold them to the end."""
        if not jobs:
            return
        if adapter and adapter.not_in_vllm:
            raise UserError(f"vLLM lacks this adapter's {', '.join(adapter.not_in_vllm)}. Pass --backend transformers.")
        length = max(len(prompt) + fields["max_tokens"] for prompt, fields in jobs)
        engine = self.started(length, adapter)
        from vllm import SamplingParams
        from vllm.sampling_params import RequestOutputKind

        lora, waiting = self._lora(adapter), {}
        try:
            for index, (prompt, fields) in enumerate(jobs):
                name = str(next(self._names))
                params = SamplingParams(**fields, output_kind=RequestOutputKind.FINAL_ONLY)
                engine.add_request(name, {"type": "token", "prompt_token_ids": list(prompt)}, params, lora_request=lora)
                waiting[name] = index
            while waiting:
                for output in engine.step():
                    if output.finished and output.request_id in waiting:
                        yield waiting.pop(output.request_id), output
        finally:
            if waiting:
                engine.abort_request(list(waiting))

    def started(self, length: int, adapter: Adapter | None) -> Any:
        """The running engine. It starts again if it has no room for this length or this adapter."""
        rank, layers = (lora_rank(adapter.rank), adapter.layers) if adapter else (0, self.layers)
        if length > self.length or rank > self.rank or not layers <= self.layers:
            self.close()
            self.length = max(length, self.length)
            self.rank = max(rank, self.rank)
            self.layers |= layers
        if self._llm is None:
            if self.rank:
                check_lora_precision(self.model)
            note(f"Starting vLLM on {self.model.name} ({self.model.dtype})")
            self._llm = start_with_retries("vLLM", self._load, self.limits)
        return self._llm.llm_engine

    def _load(self, limits: GpuLimits) -> Any:
        from vllm import LLM

        self.limits = limits
        _let_cpu_split_seeded_prompts()
        with self.model.reading():
            return LLM(**self.arguments())

    def _lora(self, adapter: Adapter | None) -> Any:
        """vLLM caches weights by id and prefixes by name, so both follow the adapter's contents."""
        if adapter is None:
            return None
        if adapter.digest not in self._loras:
            from vllm.lora.request import LoRARequest

            folder = self._copies.enter_context(adapter.folder())  # vLLM reads it again whenever the arm changes
            self._loras[adapter.digest] = LoRARequest(adapter.digest, len(self._loras) + 1, str(folder))
        return self._loras[adapter.digest]


def sampling_fields(decoding: Decoding, request: Request) -> Json:
    """`SamplingParams` keywords, for this engine and for Unsloth's."""
    return {
        "n": 1,
        "seed": request.seed if decoding.temperature else None,
        "logprobs": 0 if decoding.temperature else None,  # of the sampled token, and of no other
        "max_tokens": request.budget(decoding),
        "temperature": decoding.temperature,
        "top_p": decoding.top_p,
        "top_k": decoding.top_k,
        "min_p": 0.0,
        "repetition_penalty": 1.0,
        "presence_penalty": 0.0,
        "frequency_penalty": 0.0,
        "stop": list(decoding.stops),
        "stop_token_ids": list(decoding.end_ids),
        "include_stop_str_in_output": True,
    }


def sample_of(output: Any) -> Sample:
    """The sample in a finished `RequestOutput`."""
    ids, steps = tuple(output.outputs[0].token_ids), output.outputs[0].logprobs
    return Sample(ids, tuple(step[token].logprob for step, token in zip(steps, ids, strict=True)) if steps else ())


def lora_rank(rank: int) -> int:
    """The smallest rank that vLLM accepts and this one fits in."""
    if rank > RANKS[-1]:
        raise UserError(f"vLLM serves ranks up to {RANKS[-1]}, not {rank}. Pass --backend transformers.")
    return next(size for size in RANKS if size >= rank)


def check_lora_precision(model: Model) -> None:
    if model.dtype == "float32" and hardware.gpus():
        raise UserError(
            f"{model.name} runs in float32, and on a GPU vLLM's LoRA kernels take only 16 bits. "
            "Pass --backend transformers."
        )


def start_with_retries(library: str, load: Callable[[GpuLimits], T], limits: GpuLimits) -> T:
    """Start vLLM, ours or Unsloth's, and ask for less of the GPU each time that memory runs out."""
    with hardware.starting(library):
        for _ in range(RETRIES):
            try:
                return load(limits)
            except Exception as error:
                # Engines of several processes start together, so one cannot start again alone.
                if not is_out_of_memory(error) or hardware.world_size() > 1:
                    raise
                limits = _lowered(limits, str(error))
            warn(f"{library} ran out of memory as it started. Trying again with {limits}; only the speed changes.")
            hardware.release_memory()
        return load(limits)


def _lowered(limits: GpuLimits, error: str) -> GpuLimits:
    if found := _FREE_AND_TOTAL.search(error):  # another program holds part of the GPU
        return replace(limits, share=0.95 * float(found[1]) / float(found[2]))
    cramped = any(sign in error.lower() for sign in CACHE_TOO_SMALL)  # a smaller share would make that worse
    return GpuLimits(limits.share if cramped else 0.9 * limits.share, max(1, limits.sequences // 2), graphs=False)


@cache
def _let_cpu_split_seeded_prompts() -> None:
    """vLLM draws a token after every prefill chunk. If the prompt goes on, it rewinds that request's generator.

    A CPU's generator cannot be rewound and raises, so those discarded tokens are drawn from a spare one instead.
    """
    import torch
    from vllm.platforms import current_platform

    if not current_platform.is_cpu():
        return
    from vllm.v1.worker.cpu_model_runner import CPUModelRunner

    class Spare(torch.Generator):
        def get_offset(self) -> int:
            return 0

        def set_offset(self, offset: int) -> "Spare":
            return self

    sample_tokens = CPUModelRunner.sample_tokens

    def sample_with_spares(runner: Any, *arguments: Any, **options: Any) -> Any:
        generators = runner.input_batch.generators
        split = {row: generator for row, generator in generators.items() if runner.discard_request_mask.np[row]}
        generators.update(dict.fromkeys(split, Spare()))
        try:
            return sample_tokens(runner, *arguments, **options)
        finally:
            generators.update(split)

    CPUModelRunner.sample_tokens = sample_with_spares


def _score_job(query: Query) -> tuple[Tokens, Json]:
    """The last token is read off the next-token distribution, so a query may fill the whole context.

    A continuation of one token then needs no scored prompt, and so its context can come from the prefix cache.
    """
    return query.context + query.continuation[:-1], {
        "max_tokens": 1,
        "temperature": 0.0,
        "detokenize": False,
        "prompt_logprobs": 0 if len(query.continuation) > 1 else None,
        "logprob_token_ids": [query.continuation[-1]],
    }
