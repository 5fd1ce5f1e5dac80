"""Questions to a vision-language model behind an OpenAI-compatible endpoint."""

import base64
import hashlib
import importlib
import io
import json
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from PIL import Image

from embodied.rewards.config import AskingConfig, require_plain_url
from embodied_envs.errors import Fault, UserError, how_to_install
from embodied_envs.files import write_text
from embodied_envs.spec import Array

KEY_VARIABLE, URL_VARIABLE = "OPENAI_API_KEY", "OPENAI_BASE_URL"
FIRST_WAIT, LONGEST_WAIT = 0.5, 30.0  # seconds before a retry
LONGEST_ANSWER = 20_000  # characters
GIVE_UP_AFTER = 5  # questions in a row with no answer


class VLM:
    """Answers are cached on disk, so asking again is free. The key is read from the environment alone."""

    def __init__(self, config: AskingConfig) -> None:
        url = config.url or os.environ.get(URL_VARIABLE)
        if not url or not config.vlm:
            raise UserError(
                f"reward={config.name} asks a vision-language model. Give reward.url=http://HOST:PORT/v1, "
                f"of any OpenAI-compatible server, and reward.vlm=MODEL. A key goes in {KEY_VARIABLE}."
            )
        require_plain_url(url, URL_VARIABLE)
        try:
            self._openai: Any = importlib.import_module("openai")
        except ImportError as error:
            raise UserError(f"The openai client is missing. {how_to_install('vision')}") from error
        self._key = os.environ.get(KEY_VARIABLE, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise UserError(f"{KEY_VARIABLE} holds characters that no key has.")
        self._client = self._openai.OpenAI(
            base_url=url, api_key=self._key or "none", max_retries=0, timeout=config.timeout
        )
        self._config, self._url = config, url.rstrip("/")
        usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "embodied", "vlm")
        self._cache = Path(config.cache or usual).expanduser()
        self.requests = self._unanswered = 0

    def ask(self, parts: Sequence[str | Array]) -> str | None:
        """One message of texts and images. None if the server gave no answer."""
        request = {
            "model": self._config.vlm,
            "messages": [{"role": "user", "content": [_content(part) for part in parts]}],
            "max_tokens": self._config.max_tokens,
            "temperature": 0,
        }
        path = self._cache / f"{hashlib.sha256(json.dumps([self._url, request]).encode()).hexdigest()}.json"
        with suppress(OSError, ValueError):
            if isinstance(cached := json.loads(path.read_bytes()), str):
                return cached
        if (answer := self._send(request)) is not None:
            self._cache.mkdir(parents=True, exist_ok=True)
            write_text(path, json.dumps(answer))
        return answer

    def _send(self, request: dict[str, Any]) -> str | None:
        openai, cause, wait = self._openai, "", 0.0
        for attempt in range(self._config.retries + 1):
            if self.requests >= self._config.budget:
                raise UserError(
                    f"reward.budget={self._config.budget} requests are spent. The answers are cached, so "
                    "running again goes on from here."
                )
            time.sleep(wait)
            self.requests, wait = self.requests + 1, min(FIRST_WAIT * 2**attempt, LONGEST_WAIT)
            try:
                answer = self._client.chat.completions.create(**request).choices[0].message.content
            except openai.APIStatusError as error:
                cause = f"status {error.status_code}: {self._without_key(error.message)[:200]}"
                if error.status_code < 500 and error.status_code not in (408, 409, 429):
                    advice = (
                        f"Check {KEY_VARIABLE}"
                        if error.status_code in (401, 403)
                        else "Check reward.vlm and reward.url"
                    )
                    raise UserError(f"{self._url} refuses the request ({cause}). {advice}.") from None
                with suppress(ValueError):
                    wait = max(wait, min(LONGEST_WAIT, float(error.response.headers.get("retry-after", ""))))
            except openai.APIConnectionError as error:
                cause = "no answer in time" if isinstance(error, openai.APITimeoutError) else "no connection"
            except (openai.OpenAIError, AttributeError, LookupError, TypeError, ValueError):
                cause = "a reply that is not a chat completion"
            else:
                self._unanswered = 0
                return self._without_key(answer)[-LONGEST_ANSWER:] if isinstance(answer, str) else ""
        self._unanswered += 1
        if cause == "no connection" and self.requests == self._config.retries + 1:
            raise UserError(f"Nothing answers at {self._url}. Start the server, or correct reward.url.")
        if self._unanswered >= GIVE_UP_AFTER:
            raise Fault(f"{self._url} has failed {GIVE_UP_AFTER} questions in a row, the last with {cause}.")
        return None

    def _without_key(self, text: str) -> str:
        """Some servers quote a key that they refuse."""
        return text.replace(self._key, "[key]") if self._key else text


def _content(part: str | Array) -> dict[str, Any]:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    return {"type": "image_url", "image_url": {"url": data_url(part)}}


def data_url(picture: Array) -> str:
    Image.fromarray(picture).save(encoded := io.BytesIO(), "PNG")
    return f"data:image/png;base64,{base64.b64encode(encoded.getvalue()).decode()}"
