"""Completions, saved as they finish and never decoded twice.

Each is filed under a hash of all that decides it: model, precision, engine, adapter contents, prompt ids,
decoding and seed. The verifier is not among them, so a new verifier regrades without decoding.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from rlvr.console import note, track
from rlvr.files import Json, appending, digest, read_appended
from rlvr.model import Decoding, Generator, Request, Tokens


@dataclass(frozen=True)
class Store:
    path: Path
    identity: Json
    """The model and the engine."""
    fresh: bool = False

    def complete(self, engine: Generator, requests: Sequence[Request], decoding: Decoding) -> list[Tokens]:
        keys = self._keys(requests, decoding)
        found = self._read(set(keys), decoding)
        missing = {key: request for key, request in zip(keys, requests, strict=True) if key not in found}
        if found:
            note(f"Reusing {len(found)} saved completions; {len(missing)} to decode")
        if missing:
            pending = list(missing)
            with appending(self.path) as save:
                finished = engine.generate(list(missing.values()), decoding)
                for index, (ids, _) in track(finished, "Decoding", len(missing)):
                    found[pending[index]] = ids
                    save({"key": pending[index], "budget": decoding.max_tokens, "ids": ids})
        return [found[key] for key in keys]

    def count_missing(self, requests: Sequence[Request], decoding: Decoding) -> int:
        keys = set(self._keys(requests, decoding))
        return len(keys) - len(self._read(keys, decoding))

    def _keys(self, requests: Sequence[Request], decoding: Decoding) -> list[str]:
        rule = digest([self.identity, asdict(decoding) | {"max_tokens": None}])
        return [
            digest([rule, request.adapter and request.adapter.digest, request.prompt, request.seed])
            for request in requests
        ]

    def _read(self, keys: set[str], decoding: Decoding) -> dict[str, Tokens]:
        """A completion that ended by itself serves any budget that it fits in; one that was cut off, only its own."""
        if self.fresh:
            return {}
        return {
            key: tuple(ids)
            for key, budget, ids in read_appended(self.path, "key", "budget", "ids")
            if key in keys and (budget == decoding.max_tokens or len(ids) < min(budget, decoding.max_tokens))
        }
