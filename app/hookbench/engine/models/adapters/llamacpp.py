"""Chat Completions with llama.cpp's `/props` and `/tokenize` endpoints."""

from typing import override
from urllib.parse import quote

from hookbench.engine.models.adapters.chat_completions import ChatCompletionsAdapter
from hookbench.engine.models.base import Abilities
from hookbench.engine.utils.json_values import Json


class LlamaCppAdapter(ChatCompletionsAdapter):
    """Falls back to plain Chat Completions if the server is not llama.cpp."""

    _is_llamacpp = False

    @override
    async def fetch_abilities(self) -> Abilities:
        url = f"{self.endpoint.root_url}/props"
        props = await self.endpoint.fetch_optional_json(url)
        if isinstance(props, dict) and props.get("role") == "router":  # Several models.
            props = await self.endpoint.fetch_json(f"{url}?model={quote(self.model_name)}")
        match props:
            case {"default_generation_settings": {"n_ctx": int(loaded_window)}}:
                self._is_llamacpp = True
                capabilities = props.get("chat_template_caps") or {}
                window = min(filter(None, (loaded_window, self.context_window)), default=None)
                supports_tools = bool(capabilities.get("supports_tools", True))
                supports_images = bool((props.get("modalities") or {}).get("vision", True))
                return Abilities(
                    window, supports_tools, grammar=True, json_schema=True, images=supports_images
                )
        self._is_llamacpp = False
        return await super().fetch_abilities()

    @override
    async def find_control_tokens(self, candidates: set[str]) -> set[str]:
        """Return the `candidates` that are a single token only with `parse_special` on."""
        if self._is_llamacpp:
            text = " ".join(candidates)
            special_tokens = await self._fetch_tokens(text, parse_special=True)
            plain_tokens = await self._fetch_tokens(text, parse_special=False)
            if special_tokens and plain_tokens:
                return candidates & (special_tokens - plain_tokens)
        return await super().find_control_tokens(candidates)

    async def _fetch_tokens(self, text: str, parse_special: bool) -> set[str]:
        body = {
            "model": self.model_name,
            "content": text,
            "parse_special": parse_special,
            "with_pieces": True,
        }
        response: Json = await self.endpoint.fetch_optional_json(
            f"{self.endpoint.root_url}/tokenize", body
        )
        return {str(token["piece"]) for token in response["tokens"]} if response else set()
