agents:
  - id: fix
    description: Makes a change, has it tested, reviewed and approved, and merges it
    runtime: workflow
    cwd: ./shop
    budget: {runUsd: 5}
    protect: [test_cart.py]
    steps:
      - {id: build, agent: coder, until: scripts/test}
      - {id: review, review: reviewer, back: build}
      - {id: sign-off, approve: "Merge this?", back: build}
      - {id: land, land: merge}

  - id: coder
    runtime: claude
    model: claude-sonnet-4-6

  - id: reviewer
    model: claude-sonnet-4-6
    systemPrompt: Approve a change only if it does what was asked, and nothing else.
