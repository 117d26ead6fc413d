"""Parameter descriptions from a Google-style docstring."""

import re
from dataclasses import replace

lazy import griffe

from hookbench.engine.tools.base import Tool

# The header line and the indented lines below it. It only locates the section; griffe parses it.
_ARGS_SECTION = re.compile(
    r"^(?:Args|Arguments|Params|Parameters):[ \t]*(?:\n+[ \t]+.*)+\n*", re.MULTILINE
)


def move_parameter_descriptions(tool: Tool) -> Tool:
    """Return `tool` with the `Args:` section moved from its description into its schema.

    A description from a type hint takes precedence. The section also stays in the description if
    it has text that the schema does not take, so that the model loses nothing.
    """
    if not (section := _ARGS_SECTION.search(tool.description)):
        return tool
    descriptions = _parse_args_section(section[0])
    applicable = {
        name: description
        for name, description in descriptions.items()
        if name in tool.parameters and "description" not in tool.parameters[name]
    }
    if not applicable:
        return tool
    properties = tool.schema["properties"] | {
        name: tool.parameters[name] | {"description": description}
        for name, description in applicable.items()
    }
    tool = replace(tool, schema=tool.schema | {"properties": properties})
    if len(applicable) < _count_entries(section[0]):
        return tool
    return replace(tool, description=_ARGS_SECTION.sub("", tool.description, count=1).strip())


def _parse_args_section(section: str) -> dict[str, str]:
    # griffe recognizes a section only below a summary and a blank line.
    docstring = griffe.Docstring(f"Summary.\n\n{section}")
    return {
        parameter.name: parameter.description
        for parsed_section in griffe.parse_google(docstring, warnings=False)
        if isinstance(parsed_section, griffe.DocstringSectionParameters)
        for parameter in parsed_section.value
    }


def _count_entries(section: str) -> int:
    """Count the least indented lines below the header, including those that griffe skips."""
    indents = [len(line) - len(line.lstrip()) for line in section.splitlines()[1:] if line.strip()]
    return indents.count(min(indents))
