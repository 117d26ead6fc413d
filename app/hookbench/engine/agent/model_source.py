"""The `model` argument of the library: a name as `--model` takes it, or a model object."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, aclosing, asynccontextmanager

from hookbench.engine.errors import UsageError
from hookbench.engine.home import Home
from hookbench.engine.models.base import CALLING_SETTINGS, CallingSetting, Model
from hookbench.engine.utils.masking import Masker
lazy from hookbench.engine.calling.modes import CallingModel
lazy from hookbench.engine.keychain import Keychain
lazy from hookbench.engine.models.pool import ModelPool
lazy from hookbench.engine.models.registry.profiles import Profile, resolve_profile
lazy from hookbench.engine.models.served import ServedModel
lazy from hookbench.engine.settings import SettingsFile


def open_model(
    name: str, *, base_url: str = "", api_key: str = "", calling: CallingSetting | None = None
) -> AbstractAsyncContextManager[Model]:
    """Open the model called `name` for the length of an `async with` block."""
    return ModelSource(name, base_url, api_key, calling, Masker()).open()


class ModelSource:
    def __init__(
        self,
        model: str | Model,
        base_url: str,
        api_key: str,
        calling: CallingSetting | None,
        masker: Masker,
    ) -> None:
        """Validate the arguments now, and connect to nothing. `masker` learns the model's key."""
        if calling not in (None, *CALLING_SETTINGS):
            choices = ", ".join(CALLING_SETTINGS)
            raise UsageError(f"calling must be one of {choices}, got {calling!r}.")
        if not isinstance(base_url, str):
            raise UsageError(f"base_url must be a str, got {base_url!r}.")
        if not isinstance(api_key, str):
            raise UsageError(f"api_key must be a str, got a {type(api_key).__name__}.")
        self._api_key = api_key
        self._calling = calling
        self._masker = masker
        self._model: Profile | Model
        if isinstance(model, str):
            self._home = Home.default()
            profiles = SettingsFile(self._home.settings).read().profiles
            self._model = profile = resolve_profile(model, profiles, base_url, calling)
            self.provider = profile.kind
            if api_key and not profile.is_served:
                raise UsageError(f"api_key does not apply to model {model!r}, which runs locally.")
        elif not all(hasattr(model, member) for member in ("name", "prepare", "stream")):
            raise UsageError(
                f'model must be a name such as "ollama:qwen3", or a Model, got {model!r}.'
            )
        elif base_url or api_key:
            raise UsageError(f"base_url and api_key apply to a model name, got model={model!r}.")
        else:
            self._model, self.provider = model, ""

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Model]:
        """A named model is closed after the block. A model object stays open for its owner."""
        if not isinstance(profile := self._model, Profile):
            yield CallingModel(profile, self._calling) if self._calling else profile
            return
        async with AsyncExitStack() as stack:
            model: Model
            if self._api_key:
                self._masker.add_secret(self._api_key)
                model = ServedModel(
                    profile.model, profile.base_url, self._api_key, profile.window, profile.kind
                )
                stack.push_async_callback(model.aclose)
            else:
                pool = ModelPool(self._home.models, Keychain(self._masker))
                await stack.enter_async_context(aclosing(pool))
                model = await stack.enter_async_context(pool.acquire_model(profile))
            yield CallingModel(model, profile.calling)
