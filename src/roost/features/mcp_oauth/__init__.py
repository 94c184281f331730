"""Signs each person in to MCP servers with `auth: oauth`, and gives their runs the tools."""
