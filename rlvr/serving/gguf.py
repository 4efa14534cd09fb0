"""A model folder as one GGUF file. llama.cpp's converter writes it, or else Ollama's, and we correct its metadata."""

import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from rlvr.files import read_json
from rlvr.notices import UserError

GGUF_MARK = r"(?s)general\.tags.{,64}rlvr"
CONVERTER = "convert_hf_to_gguf.py"
PRE_TOKENIZERS = {("ByteLevel",): "gpt-2", ("Digits", "ByteLevel"): "smollm"}
"""llama.cpp's names for ways to split text that Ollama's converter does not know, and calls `default`."""
START_SECONDS = 60

Converter = Callable[[Path, Path, str | None], Path]
"""Takes the model's folder, a scratch folder and the quantisation, and returns the file."""


def find_converter(quantize: str | None) -> Converter:
    if shutil.which(CONVERTER) and (not quantize or shutil.which("llama-quantize")):
        return _with_llama_cpp
    if shutil.which("ollama"):
        return _with_ollama
    raise UserError(
        f"Writing GGUF needs ollama on PATH, or else llama.cpp's {CONVERTER} and llama-quantize. Install Ollama "
        "from ollama.com or with `conda install -c conda-forge ollama`, or put a clone of llama.cpp on PATH."
    )


def write_gguf(converted: Path, folder: Path, template: str, target: Path) -> None:
    import gguf
    from gguf.scripts.gguf_new_metadata import MetadataDetails, copy_with_new_metadata

    reader, kinds = gguf.GGUFReader(converted), gguf.GGUFValueType
    changes = {
        "tokenizer.chat_template": MetadataDetails(kinds.STRING, template),
        "tokenizer.ggml.add_bos_token": MetadataDetails(kinds.BOOL, False),  # the template writes it
        "general.sampling.temp": MetadataDetails(kinds.FLOAT32, 0.0),
    }
    if [reader.fields[f"tokenizer.ggml.{name}"].contents() for name in ("model", "pre")] == ["gpt2", "default"]:
        splitter = read_json(folder / "tokenizer.json")["pre_tokenizer"]
        steps = tuple(each["type"] for each in splitter.get("pretokenizers", [splitter]))
        if steps not in PRE_TOKENIZERS:
            raise UserError(f"Ollama's converter does not know this tokenizer. Put llama.cpp's {CONVERTER} on PATH.")
        changes["tokenizer.ggml.pre"] = MetadataDetails(kinds.STRING, PRE_TOKENIZERS[steps])
    writer = gguf.GGUFWriter(target, reader.fields["general.architecture"].contents())
    writer.add_tags(["grpo", "rlvr"])
    copy_with_new_metadata(reader, writer, changes, ["general.tags"])


def _with_llama_cpp(folder: Path, scratch: Path, quantize: str | None) -> Path:
    whole, quantised = scratch / "whole.gguf", scratch / "quantised.gguf"
    _run(sys.executable, str(shutil.which(CONVERTER)), folder, "--outtype", "f16", "--outfile", whole)
    if quantize:
        _run("llama-quantize", whole, quantised, quantize)
    return quantised if quantize else whole


def _with_ollama(folder: Path, scratch: Path, quantize: str | None) -> Path:
    """Only Ollama's server converts, so one is started with a store of its own. The user's is left alone."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    store = scratch / "store"
    own = {"HOME": str(scratch), "OLLAMA_MODELS": str(store), "OLLAMA_HOST": f"127.0.0.1:{port}"}
    environment, quiet = os.environ | own | {"OLLAMA_NO_CLOUD": "1"}, subprocess.DEVNULL
    (scratch / "Modelfile").write_text(f"FROM ./{folder.relative_to(scratch)}\n")
    with subprocess.Popen(["ollama", "serve"], env=environment, stdout=quiet, stderr=quiet) as server:
        try:
            deadline = time.monotonic() + START_SECONDS
            while server.poll() is None and time.monotonic() < deadline:
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.1)
            quantisation = ["--quantize", quantize] if quantize else []
            _run("ollama", "create", "model", "-f", scratch / "Modelfile", *quantisation, env=environment)
        finally:
            server.terminate()
    manifest = read_json(next(store.glob("manifests/**/latest")))
    layer = next(each for each in manifest["layers"] if each["mediaType"].endswith(".model"))
    return store / "blobs" / layer["digest"].replace(":", "-")


def _run(*command: str | Path, env: dict[str, str] | None = None) -> None:
    done = subprocess.run(command, env=env, capture_output=True, text=True, errors="replace")
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2][-300:]
        raise UserError(f"The conversion to GGUF failed, and nothing was written: {cause}. A newer converter may help.")
