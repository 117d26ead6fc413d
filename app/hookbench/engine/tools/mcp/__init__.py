"""The MCP client: server configuration, connections and their tools."""
