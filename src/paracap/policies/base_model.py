"""The image-text model that `model.base` names: its files, its chat template and its language model."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from PIL import Image
from tokenizers import Tokenizer

from paracap.core.errors import ParacapError
from paracap.core.files import read_json
from paracap.encoders import hub
from paracap.encoders.processor import quiet_transformers
from paracap.encoders.sources import local_folder

# SmolVLM's architecture, in which a photo is a fixed run of embeddings in the prompt and nothing else.
MODEL_TYPES = ("idefics3", "smolvlm")
FILES = [*hub.FILES, "tokenizer.json", "tokenizer_config.json", "chat_template.json", "chat_template.jinja"]
HINT = "Set model.base and features.encoder to one SmolVLM model, such as HuggingFaceTB/SmolVLM-256M-Instruct."


class Template(NamedTuple):
    """A chat in the base's token ids: before, a photo, (between, a photo)*, after, start, the answer, end."""

    before: list[int]
    photo_tokens: int
    between: list[int]
    after: list[int]  # It holds the prompt.
    prompt_end: int  # The place in `after` where the user's turn could go on.
    start: int
    end: int


class BaseModel:
    def __init__(self, name: str) -> None:
        self.folder, commit = hub.locate(str(local_folder(name) or name), FILES, "base model", "model.base")
        self.name = f"{name.partition('@')[0]}@{commit}" if commit else name  # It always finds these files again.
        with self._explained():
            if (kind := read_json(self.folder / "config.json").get("model_type")) not in MODEL_TYPES:
                raise ValueError(f"its type is {kind}, and the pretrained policy needs an image-text model")

    def tokenizer(self) -> tuple[str, list[int]]:
        """The text of its tokenizer.json, and the ids of all but its control tokens."""
        with self._explained():
            tokenizer = Tokenizer.from_file(str(self.folder / "tokenizer.json"))
        control = {index for index, token in tokenizer.get_added_tokens_decoder().items() if token.special}
        return tokenizer.to_str(), sorted(set(tokenizer.get_vocab().values()) - control)

    def template(self, prompt: str) -> Template:
        """As the base's own processor lays it out, for photos of one tile each."""
        chat = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": prompt}]}]
        with self._explained():
            processor = quiet_transformers().AutoProcessor.from_pretrained(self.folder, trust_remote_code=False)
            text = processor.apply_chat_template(chat, add_generation_prompt=True)
        if text.count(processor.image_token) > 1:
            raise ParacapError(f"model.prompt holds {processor.image_token}.", "Remove it: the photo goes first.")
        text, photos = text.replace(processor.image_token, 2 * processor.image_token), [Image.new("RGB", (8, 8))] * 2
        ids = processor(text=text, images=photos, do_image_splitting=False)["input_ids"][0]
        places = [at for at, token in enumerate(ids) if token == processor.image_token_id]
        count, after = len(places) // 2, ids[places[-1] + 1 : -1]
        end = processor.tokenizer.convert_tokens_to_ids(processor.end_of_utterance_token)
        prompt_end = max((at for at, token in enumerate(after) if token == end), default=len(after))
        return Template(
            ids[: places[0]], count, ids[places[0] + count : places[count]], after, prompt_end, ids[-1], end
        )

    def load(self) -> Any:
        """The whole model, frozen."""
        with self._explained():
            model, report = quiet_transformers().AutoModelForImageTextToText.from_pretrained(
                self.folder, dtype=torch.float32, use_safetensors=True, output_loading_info=True
            )
            # transformers would fill the gaps with random numbers.
            if report["missing_keys"]:
                raise ValueError(f"it has no {min(report['missing_keys'])}")
        return model.requires_grad_(False)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Each kind of damage fails in another library.
            raise ParacapError(f"The base model {self.name} cannot be used: {hub.first_line(error)}.", HINT) from error
