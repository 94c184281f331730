"""An agent reaches tools and the model only through its context."""

MAX_REWRITES = 10  # the manifest's limit on iterations and model calls


def run(context, **kwargs):
    text = context.goal
    found = context.run_tool("text-stats", "find_long_sentences", text=text)
    if not found.success:
        raise RuntimeError(found.error)
    long = found.result["sentences"][:MAX_REWRITES]
    for sentence in long:
        context.next_iteration()
        shorter = context.call_llm_text([{"role": "user", "content": sentence}])
        text = text.replace(sentence, shorter.strip(), 1)
    return {"text": text, "rewritten": len(long), "done": True}
