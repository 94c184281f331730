# Two agents in one workspace. Each has only the tools that its job needs.
agents:
  - id: triager
    description: Reads customer feedback and files tickets
    model: claude-sonnet-4-6
    systemPromptFile: prompts/triager.md
    cwd: ./workspace
    tools: [Read, Grep]
    allowedTools: [mcp__tickets__*]
    budget: {runUsd: 0.5}
    mcpServers:
      tickets:
        # Found beside this file, but started in the workspace, where it keeps tickets.txt.
        command: ./tickets.py

  - id: reporter
    description: Sums up the tickets in report.md
    model: claude-haiku-4-5
    systemPromptFile: prompts/reporter.md
    cwd: ./workspace
    tools: [Read, Write]
    permissionMode: acceptEdits
    allowedTools: [mcp__tickets__list_tickets]
    disallowedTools: [mcp__tickets__file_ticket]
    budget: {runUsd: 0.5}
    mcpServers:
      tickets:
        command: ./tickets.py
