"""A frozen sentence encoder from Hugging Face: a sentence-transformer, or the text tower of SigLIP."""

import importlib
import shutil
from collections.abc import Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from embodied_core.spec import Array
from embodied_core.tokens import LENGTH, TOKENIZER, read_tokenizer, tokens_of
from embodied_policies.encoders.pretrained import frozen, loading, quiet

DEFAULT = "minilm"
FILES = ("config.json", "model.safetensors", TOKENIZER)  # what a bundle holds of it
SIGLIP = "siglip_text_model"
BATCH = 64


class Embedder(nn.Module):
    """Turns token ids and their mask, each (N, LENGTH), into unit vectors, (N, D).

    The first half is the model's own embedding, in which "red on blue" and "blue on red" are almost alike.
    The second half has the order of the words: late tokens' states less early ones'.
    """

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        if self.model.config.model_type == SIGLIP:  # it was trained with no mask, and reads the last position
            output = self.model(input_ids=ids)
            meaning = output.pooler_output
        else:
            output = self.model(input_ids=ids, attention_mask=mask)
            meaning = (output.last_hidden_state * mask[..., None]).sum(1)
        lateness = mask * (mask.cumsum(1) - (mask.sum(1, keepdim=True) + 1) / 2)
        order = (output.last_hidden_state * lateness[..., None]).sum(1)
        return normalize(torch.cat([normalize(meaning, dim=1), normalize(order, dim=1)], dim=1), dim=1)


class TorchSentences:
    """A `SentenceEncoder` that loads its model when it is first asked.

    Args:
        source: An alias such as "minilm", a Hugging Face id, or a folder.
        stored: Whether that is a folder that `save` wrote.
    """

    def __init__(self, source: str, stored: bool = False) -> None:
        self._source, self._stored = source, stored

    @cached_property
    def embedder(self) -> Embedder:
        """Its network. The weights are rounded to the float16 in which `save` stores them."""
        with loading(self._source, "language") as (transformers, source):
            config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
            is_siglip = config.get_text_config().model_type == SIGLIP
            model = frozen(transformers, source, "SiglipTextModel" if is_siglip else "AutoModel")
        return Embedder(model.half().float())

    @cached_property
    def tokenizer(self) -> Any:
        """Its tokenizer, which pads."""
        padding = self.embedder.model.config.pad_token_id or 0
        with loading(self._source, "language") as (transformers, source):
            tokenizer = read_tokenizer(Path(transformers.utils.cached_file(source, TOKENIZER)))
        tokenizer.no_truncation()
        tokenizer.enable_padding(length=LENGTH, pad_id=padding)
        return tokenizer

    @torch.no_grad()
    def __call__(self, sentences: Sequence[str]) -> Array:
        ids, mask = map(torch.from_numpy, tokens_of(self.tokenizer, sentences))
        batches = zip(ids.split(BATCH), mask.split(BATCH), strict=True)
        return np.concatenate([self.embedder(*batch).numpy() for batch in batches])

    def save(self, folder: Path) -> None:
        """Write into `folder` all that is needed to run it with no network."""
        if self._stored:
            for name in FILES:
                shutil.copyfile(Path(self._source, name), folder / name)
            return
        model = self.embedder.model
        model.config._name_or_path = ""
        with quiet(importlib.import_module("transformers")):
            weights = {name: value.half() for name, value in model.state_dict().items()}
            model.save_pretrained(folder, state_dict=weights)
        self.tokenizer.save(str(folder / TOKENIZER))


@lru_cache(maxsize=1)
def sentence_encoder(name: str) -> TorchSentences:
    """Return the encoder that `policy.language` names, or the same one again."""
    return TorchSentences(DEFAULT if name == "auto" else name)
