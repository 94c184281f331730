manifest_version: "0.3"
package_id: unit-converter
package_type: toolpack
name: Unit converter
publisher: roost
version: 1.0.0
summary: An MCP server that converts lengths and weights.
tags: [units, mcp]

runtime: mcp
mcp_server:
  # A published server is named with its version instead: [npx, -y, NAME@1.2.3] or [uvx, NAME==1.2.3].
  command: [python, -m, unit_converter.server]

capabilities:
  tools:
    - name: convert
      capability_id: unit_conversion
      description: Convert a length or a weight to another unit.
      action_type: compute

permissions:
  network: {level: none}
  filesystem: {level: none}
  code_execution: {level: none}
