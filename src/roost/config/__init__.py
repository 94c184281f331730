"""From agents.yaml or agent_config.py to agents that are ready to run."""
