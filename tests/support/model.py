"""The scripted model provider, as a process."""

import json
import subprocess
import sys
import urllib.request
from pathlib import Path


def call(tool, **arguments):
    """The directive that makes the scripted model call a tool."""
    return f"[[call {tool} {json.dumps(arguments)}]]"


class ScriptedModel:
    def __init__(self, script=None):
        script = script or Path(__file__).with_name("scripted_model.py")
        self.process = subprocess.Popen([sys.executable, script], stdout=subprocess.PIPE)
        self.url = f"http://127.0.0.1:{int(self.process.stdout.readline())}"

    def provider(self, api="anthropic", **settings):
        """An entry for `providers` that points here."""
        base_url = self.url + ("/v1" if api.startswith("openai") else "")
        return {"api": api, "baseUrl": base_url, "apiKey": "sk-test-key", **settings}

    def config(self, *agents, api="anthropic", **config):
        """A whole configuration whose agents use this model unless they say otherwise."""
        defaults = {"provider": "scripted", "model": "claude-sonnet-4-6", "sandbox": "off"}
        providers = {"scripted": self.provider(api), **config.pop("providers", {})}
        return {"providers": providers, "agents": [defaults | a for a in agents], **config}

    def requests(self, method="GET"):
        request = urllib.request.Request(f"{self.url}/requests", method=method)
        with urllib.request.urlopen(request) as response:
            return json.load(response)

    def stop(self):
        self.process.kill()
        self.process.communicate()
