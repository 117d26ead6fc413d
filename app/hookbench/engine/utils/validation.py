"""The base model and the error format for documents that pydantic validates."""

from pydantic import BaseModel, ConfigDict, ValidationError


class StrictModel(BaseModel):
    """Rejects unknown keys, so that a misspelled key is never silently ignored."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


def format_validation_error(error: ValidationError, root_pointer: str = "") -> str:
    """Format the first error as `pointer: message`, with the JSON pointer below `root_pointer`."""
    first_error = error.errors()[0]
    pointer = root_pointer + "".join(f"/{part}" for part in first_error["loc"])
    message = "unknown key" if first_error["type"] == "extra_forbidden" else first_error["msg"]
    message = message.removeprefix("Value error, ")
    return f"{pointer}: {message}" if pointer else message
