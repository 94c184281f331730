database: ${DATABASE_URL}
logging: {format: json}
agents:
  - id: assistant
    provider: anthropic
    model: claude-sonnet-4-6
