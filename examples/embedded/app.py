"""Roost inside another FastAPI app, with a runtime of the app's own."""

from contextlib import asynccontextmanager

from fastapi import FastAPI, HTTPException
from pydantic import BaseModel

from roost import Agent, Assistant, Config, Context, Roost, RoostError, Turn


class WordCounter:
    """A runtime with no model. Its checkpoints carry the count through a session."""

    async def run(self, turn: Turn, context: Context):
        # By run, since one that is resumed after a crash may store its count a second time.
        counts = {entry["run"]: entry["words"] for entry in turn.checkpoints}
        words = counts[turn.run_id] = len(turn.message.text.split())
        await context.checkpoint({"run": turn.run_id, "words": words})
        text = f"{words} words, {sum(counts.values())} so far."
        yield Assistant(message={"role": "assistant", "content": [{"type": "text", "text": text}]})


summarizer = Agent(
    id="summarizer",
    model="claude-sonnet-4-6",
    system_prompt="Sum up the text that you are given in one sentence.",
    tools=[],
    budget={"day_usd": 1},
)
node = Roost(Config(agents=[summarizer, Agent(id="counter", runtime=WordCounter())]))


@asynccontextmanager
async def lifespan(app: FastAPI):
    # A mounted app gets no lifespan events, so the outer one starts and stops the node.
    async with node:
        yield


app = FastAPI(lifespan=lifespan)
app.mount("/roost", node.app)


class Article(BaseModel):
    text: str


@app.post("/summary")
async def summarize(article: Article):
    """The app's own route. Roost's token guards only what lies under /roost."""
    try:
        run = await node.run("summarizer", article.text)
    except RoostError as error:
        raise HTTPException(error.status, str(error)) from None
    if run.state != "completed":
        raise HTTPException(502, run.error)
    return {"summary": run.text, "costUsd": run.cost_usd}
