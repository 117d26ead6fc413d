"""Controls for a chat's setup: model, tools, workspace, system prompt and sampling."""
