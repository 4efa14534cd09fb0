"""A model behind an OpenAI-compatible chat endpoint. Replies cost money, so each is saved and never asked for twice.

The key comes from a variable of our own, so that a key meant for one provider is never sent to another.
It goes into one header, and is redacted wherever the server sends it back.
"""

import ipaddress
import json
import os
import random
import re
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from email.utils import parsedate_to_datetime
from pathlib import Path
from threading import Event
from typing import Any, NamedTuple

import httpx

from rlvr.files import appending, digest, read_appended
from rlvr.notices import UserError, note, track, warn
from rlvr.types import Json

HARMLESS = "Reply with the one word: ready"
KEY_VARIABLE = "RLVR_JUDGE_API_KEY"
SHORTEST_KEY = 8
"""A shorter key is a local server's placeholder, which may well occur in a reply or an address."""
ATTEMPTS = 6
PROBE_TOKENS = 32
FIRST_WAIT, LONGEST_WAIT = 1.0, 120.0
_PROMPT_REFUSED = 400, 403, 413, 422, 451
"""The statuses with which content filters and length limits refuse a prompt."""
_FIXES = {
    401: "Set {0.key} to a key that it accepts.",
    403: "Set {0.key} to a key that may use this model.",
    404: "Check the model name in {0.model}, and {0.url}, which usually ends in /v1.",
}


class Terms(NamedTuple):
    """The variable that holds an endpoint's key, and what messages call its other settings."""

    key: str = KEY_VARIABLE
    url: str = "--judge-url"
    model: str = "--judge"
    timeout: str = "--judge-timeout"
    concurrency: str = "--judge-concurrency"


class NoReply(UserError):
    """A failure that may be due to the prompt. Providers word these in too many ways to tell from the message."""

    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(f"{cause}. {fix}")
        self.cause = cause


class Endpoint:
    _FIELDS: tuple[str, ...] = "text", "finish"

    def __init__(self, url: str, model: str, timeout: float, allow_http_key: bool, terms: Terms) -> None:
        self._terms, self._key = terms, os.environ.get(terms.key, "").strip()
        if not re.fullmatch("[!-~]*", self._key):
            raise UserError(f"{terms.key} holds a space or a character that no key has. Set it again.")
        self.url, self.model, self.timeout = _base_url(url, self._key, terms), model, timeout
        if self._key and httpx.URL(url).scheme == "http" and not (_is_loopback(url) or allow_http_key):
            raise UserError(
                f"The key in {terms.key} would cross the network unencrypted to {self.url}. Use https, or unset the "
                "key if the server needs none. To send it anyway, pass --allow-http-key, which no config file can give."
            )
        self._budget_field, self._takes_temperature = "max_tokens", True
        self._reached = False

    def complete(
        self, prompts: Sequence[tuple[str, Any]], max_tokens: int, saved: Path, concurrency: int, fresh: bool
    ) -> list[Json]:
        """The `text` and `finish` of a reply to each prompt, which is its place in a file and its text or turns.

        Replies in the file `saved` are reused unless `fresh`. A prompt that is refused also has an `error`.
        """
        keys = [self._key_of(text, max_tokens) for _, text in prompts]
        wanted, replies = dict(zip(keys, prompts, strict=True)), {}
        for key, budget, *values in [] if fresh else read_appended(saved, "key", "budget", *self._FIELDS):
            reply = dict(zip(self._FIELDS, values, strict=True))
            if key in wanted and (budget >= max_tokens if reply["finish"] == "length" else reply["text"]):
                replies[key] = reply
        missing = {key: prompt for key, prompt in wanted.items() if key not in replies}
        if replies:
            note(f"Reusing {len(replies)} saved replies; {len(missing)} to ask for")
        with appending(saved) as save:
            replies |= self._ask_all(missing, max_tokens, save, concurrency)
        if refused := [key for key in missing if "error" in replies[key]]:
            warn(
                f"{len(refused)} prompt(s) got no reply, and are asked for again next time. "
                f"The first is on {missing[refused[0]][0]}. {replies[refused[0]]['error']}."
            )
        return [replies[key] for key in keys]

    def _key_of(self, prompt: Any, max_tokens: int) -> str:
        return digest([self.url, self.model, prompt])

    def _client(self) -> httpx.Client:
        """Redirects are not followed, so prompts go only where the user said."""
        headers = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        direct = httpx.HTTPTransport() if _is_loopback(self.url) else None  # httpx then reads no proxy variable.
        return httpx.Client(headers=headers, timeout=self.timeout, follow_redirects=False, transport=direct)

    def _ask_all(self, prompts: dict[str, tuple[str, Any]], max_tokens: int, save: Callable, concurrency: int) -> Json:
        """After a failure or an interruption nothing more is sent, and the replies on their way are saved."""
        replies: dict[str, Json] = {}
        failures: list[str] = []
        stop = Event()

        def fetch(key: str, where: str, prompt: Any) -> None:
            try:
                if not stop.is_set():
                    replies[key] = self._reply_or_refusal(client, prompt, max_tokens, stop)
                    if "error" not in replies[key]:
                        save({"key": key, "budget": max_tokens} | replies[key])
            except UserError as error:
                failures.append(f"No reply on {where}. {error}")
                stop.set()

        with self._client() as client, ThreadPoolExecutor(concurrency) as pool:
            try:
                jobs = [pool.submit(fetch, key, *prompt) for key, prompt in prompts.items()]
                for job in track(as_completed(jobs), f"Asking {self.model}", len(jobs)):
                    job.result()
            except KeyboardInterrupt:
                note("Waiting for the replies that are on their way, to save them")
                raise
            finally:
                stop.set()
        if failures:
            raise UserError(f"{failures[0]} Any replies so far are saved for the next try.")
        return replies

    def _reply_or_refusal(self, client: httpx.Client, prompt: Any, max_tokens: int, stop: Event) -> Json:
        try:
            return self._ask(client, prompt, max_tokens, stop)
        except NoReply as refusal:
            if not stop.is_set():  # The prompt is at fault only if the endpoint still answers a harmless one.
                self._ask(client, HARMLESS, max_tokens, stop)
            return {"text": "", "finish": "refused", "error": refusal.cause}

    def _ask(self, client: httpx.Client, prompt: Any, max_tokens: int, stop: Event) -> Json:
        """Retry rate limits, server errors and timeouts, until the attempts run out or `stop` is set.

        httpx-retries would sleep through Ctrl-C, and httpx ignores the user's proxy under its transport.
        """
        terms = self._terms
        for attempt in range(1, ATTEMPTS + 1):
            wait, server_failed = FIRST_WAIT * 2 ** (attempt - 1) * random.uniform(1, 1.25), False
            try:
                response = self._post(client, prompt, max_tokens)
            except httpx.TimeoutException:
                trouble = f"gave no answer in {self.timeout:g} s ({terms.timeout})"
            except httpx.RequestError as error:
                trouble = f"cannot be reached ({self._redact(str(error)) or type(error).__name__})"
                if isinstance(error, httpx.ConnectError) and not self._reached:
                    raise UserError(f"{self.url} {trouble}. Start the server, or check {terms.url}.") from None
            else:
                if response.is_success and (reply := self._read(response)):
                    return reply
                status, server_failed = response.status_code, response.is_success or response.is_server_error
                trouble = f"answered {status} ({self._excerpt(response)})"
                if not server_failed and status not in (408, 429):
                    cause, fix = f"{self.url} {trouble}", _FIXES.get(status, _FIXES[404]).format(terms)
                    raise NoReply(cause, fix) if status in _PROMPT_REFUSED else UserError(f"{cause}. {fix}")
                wait = max(wait, retry_after(response.headers.get("Retry-After", "")))
            if wait > LONGEST_WAIT:
                raise UserError(f"{self.url} {trouble}, and asks for a wait of {wait:.0f} s. Try again then.")
            if attempt == ATTEMPTS or stop.is_set():
                break
            note(f"The endpoint {trouble}; trying again in {wait:.0f} s")
            if stop.wait(wait):
                break
        cause = f"After {attempt} attempts, {self.url} still {trouble}"
        fix = f"Try later, or lower {terms.concurrency}."
        raise NoReply(cause, fix) if server_failed else UserError(f"{cause}. {fix}")

    def _post(self, client: httpx.Client, prompt: Any, max_tokens: int) -> httpx.Response:
        """Reasoning models refuse `max_tokens` or a temperature, so change the field that a refusal names."""
        budget_field, takes_temperature = self._budget_field, self._takes_temperature
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        while True:
            body = {"model": self.model, "messages": messages, "stream": False, budget_field: max_tokens}
            greedy = {"temperature": 0} if takes_temperature else {}
            response = client.post(f"{self.url}/chat/completions", json=body | greedy)
            self._reached = True
            refusal = response.text if response.status_code == 400 else ""
            if budget_field == "max_tokens" and "max_completion_tokens" in refusal:
                budget_field = "max_completion_tokens"
            elif takes_temperature and "temperature" in refusal:
                takes_temperature = False
            else:
                break
        if response.is_success:
            if self._takes_temperature and not takes_temperature:
                warn(f"{self.model} refuses temperature 0, so its replies may differ between runs.")
            self._budget_field, self._takes_temperature = budget_field, takes_temperature
        return response

    def _read(self, response: httpx.Response) -> Json | None:
        """None if the body holds an error, since a gateway sends its 200 before the model behind it fails."""
        try:
            body = response.json()
            choice = (body.get("choices") or [{}])[0]
            text, finish = (choice.get("message") or {}).get("content") or "", choice.get("finish_reason") or "stop"
            if body.get("error") or choice.get("error") or finish == "error":
                return None
            if isinstance(text, list):
                text = "".join(part["text"] for part in text if part["type"] == "text")
            reply = self._reply(text, finish.strip(), body) if "message" in choice else None
        except (ValueError, LookupError, TypeError, AttributeError):
            reply = None
        if reply is None:
            raise NoReply(
                f"{self.url} gave no chat completion, or an empty one ({self._excerpt(response)})",
                _FIXES[404].format(self._terms),
            )
        if len(self._key) >= SHORTEST_KEY:
            reply |= {name: self._redact(reply[name]) for name in ("text", "finish")}
        return reply

    def _reply(self, text: str, finish: str, body: Json) -> Json | None:
        """An empty reply is a failure, unless a reasoning model spent every token on hidden thought."""
        return {"text": text.strip(), "finish": finish} if text.strip() or finish == "length" else None

    def _excerpt(self, response: httpx.Response) -> str:
        return " ".join(self._redact(response.text).split())[:300] or "no text"

    def _redact(self, text: str) -> str:
        """Servers quote a key that they refuse, as it is or escaped for JSON."""
        escaped = json.dumps(self._key)[1:-1]
        for form in (escaped.replace("/", "\\/"), escaped, self._key):
            text = text.replace(form, "[key]" if form else "")
        return text


class ServedModel(Endpoint):
    """A model whose replies are graded. They stay as it wrote them, and an empty one is a reply."""

    _FIELDS = "text", "finish", "prompt_tokens"

    def __init__(self, url: str, model: str, timeout: float, allow_http_key: bool, terms: Terms) -> None:
        """A name may come to stand for other weights, so saved replies serve only while a short probe gets the same."""
        super().__init__(url, model, timeout, allow_http_key, terms)
        with self._client() as client:
            self.model = model or self._only_model(client)
            self._probed = self._ask(client, HARMLESS, PROBE_TOKENS, Event())

    def _only_model(self, client: httpx.Client) -> str:
        try:
            (served,) = client.get(f"{self.url}/models").json()["data"]
            return served["id"]
        except httpx.RequestError:
            raise UserError(f"{self.url} cannot be reached. Start the server, or check the address.") from None
        except (ValueError, LookupError, TypeError):
            raise UserError(f"{self.url} does not list just one model. Pass {self._terms.model}=NAME.") from None

    def _key_of(self, prompt: Any, max_tokens: int) -> str:
        return digest([self.url, self.model, self._probed, max_tokens, prompt])

    def _reply(self, text: str, finish: str, body: Json) -> Json:
        return {"text": str(text), "finish": finish, "prompt_tokens": (body.get("usage") or {}).get("prompt_tokens")}


def retry_after(header: str) -> float:
    """The seconds that a Retry-After header asks for, as a count or as a date; 0 if it is neither."""
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", header):
        return float(header)
    try:
        return max(0.0, parsedate_to_datetime(header).timestamp() - time.time())
    except (ValueError, OverflowError):
        return 0.0


def _base_url(url: str, key: str, terms: Terms) -> str:
    """The address is saved with the results, so one that may hold a secret is refused, and never quoted."""
    if re.search("[@?#]", url) or (len(key) >= SHORTEST_KEY and key in url):
        raise UserError(
            f"The results save {terms.url}, so it cannot hold a user name, a password, a key or a "
            f"query. Pass the bare address, and put the key in {terms.key}."
        )
    try:
        parts = httpx.URL(url)
        usable = parts.scheme in ("http", "https") and parts.host and (parts.port is None or 0 < parts.port < 2**16)
    except (ValueError, httpx.InvalidURL):
        usable = False
    if not usable or re.search(r"\s", url):
        raise UserError(f"Give {terms.url} as an http or https address, such as http://localhost:8000/v1.")
    return url.rstrip("/").removesuffix("/chat/completions")


def _is_loopback(url: str) -> bool:
    """By the address alone, with no name lookup. Servers print 0.0.0.0, which also leads to this machine."""
    host = httpx.URL(url).host
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return address.is_loopback or address.is_unspecified
