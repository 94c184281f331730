agents:
  - id: assistant
    model: claude-sonnet-4-6
    systemPrompt: You are a helpful assistant. Keep your answers short.
