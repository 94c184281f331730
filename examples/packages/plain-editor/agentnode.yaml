manifest_version: "0.2"
package_id: plain-editor
package_type: agent
name: Plain editor
publisher: roost
version: 1.0.0
summary: Rewrites the long sentences of a text as short ones.
tags: [text, writing]

agent:
  entrypoint: plain_editor.agent:run
  goal: Send this agent a text, and it shortens the long sentences.
  system_prompt: Rewrite the sentence as several short ones. Keep every fact. Answer with only them.
  tier: llm_plus_tools
  llm: {required: true}
  llm_access: {enabled: true, max_calls: 10}
  tool_access:
    allowed_packages: [text-stats]
  limits: {max_iterations: 10, max_tool_calls: 1, max_runtime_seconds: 120}

permissions:
  network: {level: none}
  filesystem: {level: none}
  code_execution: {level: none}
