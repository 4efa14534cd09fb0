"""A model pinned to exact files. Config and tokenizer come first, so bad input shows before the weights load."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from typing_extensions import TypedDict

from rlvr import hardware
from rlvr.files import Stamps, digest, file_digest, read_json, stamps
from rlvr.notices import UserError, note, stderr

if TYPE_CHECKING:
    from rlvr.settings.fields import ModelSettings

_SMALL_FILES = ["*.json", "*.jinja", "*.model", "*.txt", "*.tiktoken"]
_NOT_THE_MODEL = ["*/*", "consolidated*", "*_results.json", "trainer_state.json"]
"""Subfolders, Mistral's duplicate weights, and a trainer's logs. A mirror may list these and not serve them."""
OVERFLOW_FLOAT16 = ("gemma2", "gemma3", "gemma3_text", "glm4")
"""The model types that vLLM refuses in float16, as numerically unstable."""


class ModelRecord(TypedDict):
    name: str
    revision: str
    dtype: str
    quantisation: str | None


@dataclass(frozen=True)
class Model:
    name: str
    """A hub id, or the absolute path of a folder."""
    revision: str
    """The hub commit, or a hash of the folder's contents."""
    folder: Path
    dtype: str
    load_in_4bit: bool = False
    hashed: Stamps | None = field(default=None, compare=False, repr=False)
    """A folder's files as they were when `revision` was taken."""

    @property
    def is_local(self) -> bool:
        return Path(self.name).is_absolute()

    @property
    def record(self) -> ModelRecord:
        quantisation = "bitsandbytes-4bit" if self.load_in_4bit else None
        return {"name": self.name, "revision": self.revision, "dtype": self.dtype, "quantisation": quantisation}

    @cached_property
    def config(self) -> Any:
        import transformers
        from transformers.models.auto.configuration_auto import CONFIG_MAPPING_NAMES

        config = self._load(transformers.AutoConfig, "config")
        # Once vLLM has run a model such as Qwen3.5, AutoConfig returns vLLM's class, which Transformers cannot build.
        own = getattr(transformers, CONFIG_MAPPING_NAMES.get(config.model_type, ""), type(config))
        return config if type(config) is own else self._load(own, "config")

    @cached_property
    def tokenizer(self) -> Any:
        from transformers import AutoTokenizer

        return self._load(AutoTokenizer, "tokenizer")

    @cached_property
    def context(self) -> int:
        """The most tokens that the model takes at once."""
        text = self.config.get_text_config()
        return getattr(text, "max_position_embeddings", None) or getattr(text, "max_seq_len", None) or 2**20

    @cached_property
    def loader(self) -> Any:
        """The Transformers class that loads it. A vision-language checkpoint keeps its own, as in TRL and vLLM."""
        import transformers as hf

        kind = type(self.config)
        causal = hf.MODEL_FOR_CAUSAL_LM_MAPPING.get(kind, None)
        if not self.config.is_encoder_decoder:
            vision = hf.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING.get(kind, None)
            if vision and not (causal and causal.__name__ in (self.config.architectures or ())):
                return hf.AutoModelForImageTextToText
        if causal:
            return hf.AutoModelForCausalLM
        raise UserError(f"{self.name} is a {self.config.model_type} model. --model takes a causal language model.")

    @cached_property
    def end_ids(self) -> tuple[int, ...]:
        """Every token that ends a turn. Nothing else is taken from the model's generation defaults."""
        defaults = self.folder / "generation_config.json"
        with self.reading():
            declared = [read_json(defaults)] if defaults.exists() else []
        declared += [vars(self.config), vars(self.config.get_text_config())]
        ids = next((each["eos_token_id"] for each in declared if each.get("eos_token_id") is not None), None)
        return tuple(sorted({self.tokenizer.eos_token_id, *(ids if isinstance(ids, list) else [ids])} - {None}))

    @cached_property
    def weights(self) -> str:
        """The folder, with the weights fetched. Back ends get this path, since Unsloth ignores revisions."""
        if not self.is_local and not _has_weights(self.folder):
            note(f"Downloading the weights of {self.name}")
            _fetch(self.name, self.revision, ["*.safetensors"], progress=stderr.is_terminal)
        if not _has_weights(self.folder):
            raise UserError(f"{self.name} has no complete set of safetensors weights. Pass another --model.")
        return str(self.folder)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Fail if the folder's files differ from those that `revision` identifies, or change within the block."""
        if self.hashed is None:
            yield
            return
        changed = UserError(
            f"The files in {self.name} changed while the model was in use, so they are not those of revision "
            f"{self.revision}. Wait until they have been written, and start again."
        )
        before = stamps(folder_files(self.folder))
        if before != self.hashed and folder_revision(self.folder) != self.revision:
            raise changed
        try:
            yield
        finally:  # a half-written file may have raised anything
            if stamps(folder_files(self.folder)) != before:
                raise changed

    def skeleton(self) -> Any:
        """The network's layers and shapes, with no weights."""
        return deepcopy(self._skeleton)

    @cached_property
    def _skeleton(self) -> Any:
        """Built once, because Unsloth replaces parts of the model's class when it loads the weights."""
        import torch

        with torch.device("meta"):
            return self.loader.from_config(deepcopy(self.config))

    def check_fits(self, prompt_tokens: int, new_tokens: int, what: str) -> None:
        if prompt_tokens + new_tokens <= self.context:
            return
        room = self.context - prompt_tokens
        fix = f"Use --max-tokens {room} or less, or shorten" if room > 0 else "Shorten"
        raise UserError(
            f"{what} is {prompt_tokens} tokens long. With {new_tokens} more for the completion, it overflows "
            f"the model's context of {self.context}. {fix} the prompt (fewer --shots, a shorter question)."
        )

    def _load(self, loader: Any, part: str) -> Any:
        try:
            with self.reading():
                return loader.from_pretrained(self.folder, trust_remote_code=False)
        except (OSError, ValueError) as error:
            raise UserError(
                f"Cannot load the {part} of {self.name}: {str(error).splitlines()[0]} "
                "--model takes a causal language model that Transformers supports."
            ) from None


def open_model(settings: "ModelSettings") -> Model:
    dtype = precision(settings)
    folder = find_model(settings)
    if not Path(settings.model).expanduser().is_dir():
        return Model(str(settings.model), folder.name, folder, dtype, settings.load_in_4bit)
    hashed = stamps(folder_files(folder))
    return Model(str(folder), folder_revision(folder), folder, dtype, settings.load_in_4bit, hashed)


def folder_files(folder: Path) -> list[Path]:
    return sorted(path for pattern in [*_SMALL_FILES, "*.safetensors"] for path in folder.glob(pattern))


def folder_revision(folder: Path) -> str:
    return digest([(path.name, file_digest(path)) for path in folder_files(folder)])


def folder_stamp(folder: Path) -> str:
    """A quick hash of the files' sizes and times, which changes whenever the revision does."""
    stats = {path.name: path.stat() for path in folder_files(folder)}
    return digest({name: (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for name, stat in stats.items()})


def precision(settings: "ModelSettings") -> str:
    if settings.load_in_4bit and not hardware.gpus():
        raise UserError("4-bit weights need an NVIDIA GPU and none is visible. Pass --no-load-in-4bit.")
    if settings.load_in_4bit and find_spec("bitsandbytes") is None:
        raise UserError("4-bit weights need a package: pip install bitsandbytes. Or pass --no-load-in-4bit.")
    dtype = hardware.best_dtype() if settings.dtype == "auto" else settings.dtype
    if dtype == "bfloat16" and hardware.best_dtype() == "float16":
        raise UserError(f"The {hardware.gpus()[0].name} only emulates bfloat16. Leave out --dtype.")
    if dtype == "float16" and settings.dtype == "auto":
        kind = read_json(find_model(settings) / "config.json").get("model_type")
        return "float32" if kind in OVERFLOW_FLOAT16 else dtype
    return dtype


def find_model(settings: "ModelSettings") -> Path:
    """The folder with the model's config and tokenizer. From the hub, only those are fetched."""
    name, folder = str(settings.model), Path(settings.model).expanduser()
    folder = folder.resolve() if folder.is_dir() else _fetch(name, settings.revision, _SMALL_FILES, progress=False)
    if (folder / "adapter_config.json").exists():
        raise UserError(f"{name} is an adapter. Pass it as --adapter, and its base model as --model.")
    if not (folder / "config.json").exists():
        raise UserError(f"{name} has no config.json. --model takes a model in the Transformers format.")
    return folder


def _has_weights(folder: Path) -> bool:
    index = folder / "model.safetensors.index.json"
    shards = read_json(index)["weight_map"].values() if index.exists() else ["model.safetensors"]
    return all((folder / shard).exists() for shard in shards)


def _fetch(name: str, revision: str | None, patterns: list[str], *, progress: bool) -> Path:
    """The model's folder in the cache, with the files that match. A cached model opens whatever the hub answers."""
    import httpx
    from huggingface_hub import constants, errors
    from huggingface_hub.utils import disable_progress_bars

    try:
        # A commit never changes, so a run whose model is on disk opens without the network.
        if re.fullmatch("[0-9a-f]{40}", revision or "") and (folder := _whole_in_cache(name, revision)):
            return folder
        with nullcontext() if progress else disable_progress_bars():
            return _download(name, revision, patterns)
    except errors.HFValidationError:
        raise UserError(f"There is no model folder {name}. Give --model a folder, or a hub id: OWNER/NAME.") from None
    except errors.GatedRepoError:
        fix = "It is gated: accept its licence on the hub, then run `hf auth login`."
    except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError):
        fix = "The hub has no such model or revision. Check the spelling; a private one needs `hf auth login`."
    except (errors.LocalEntryNotFoundError, errors.OfflineModeIsEnabled, httpx.HTTPError):
        fix = (
            f"The hub at {constants.ENDPOINT} is unreachable or refused it, and the cache does not hold all of it. "
            "Check the name, your connection, HF_ENDPOINT and HF_HUB_OFFLINE, or pass a model folder as --model."
        )
    if folder := _whole_in_cache(name, revision):
        return folder
    raise UserError(f"Cannot fetch the model {name}. {fix}")


def _download(name: str, revision: str | None, patterns: list[str]) -> Path:
    from huggingface_hub import errors, hf_hub_download, model_info, snapshot_download
    from huggingface_hub.utils import filter_repo_objects

    with suppress(errors.HfHubHTTPError):
        return Path(snapshot_download(name, revision=revision, allow_patterns=patterns, ignore_patterns=_NOT_THE_MODEL))
    # That call lists the files through the /tree route, which some mirrors lack. The model's record names them too.
    files = [file.rfilename for file in model_info(name, revision=revision).siblings or []]
    for file in filter_repo_objects(files, allow_patterns=patterns, ignore_patterns=_NOT_THE_MODEL):
        hf_hub_download(name, file, revision=revision)
    return Path(snapshot_download(name, revision=revision, allow_patterns=[], local_files_only=True))


def _whole_in_cache(name: str, revision: str | None) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    found = try_to_load_from_cache(name, "config.json", revision=revision)
    return Path(found).parent if isinstance(found, str) and _has_weights(Path(found).parent) else None
