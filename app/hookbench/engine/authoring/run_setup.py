"""Model choices and chat setup for runs that start in the editor."""

from hookbench.engine.models.registry.profiles import STARTER_PROFILE
from hookbench.engine.settings import ChatSetup, Settings


def list_model_names(settings: Settings) -> list[str]:
    """Return the configured model names, with the default first and the starter model last."""
    names = (settings.model, *(profile.name for profile in settings.profiles), STARTER_PROFILE.name)
    return list(dict.fromkeys(filter(None, names)))


def build_run_setup(model: str, settings: Settings) -> ChatSetup:
    return ChatSetup(model=model, workspace=settings.workspace)
