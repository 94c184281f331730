"""The scripted model, which here also keeps the `body` of each request."""

import asyncio

from support import scripted_model


def serve(port):
    answer, recent = scripted_model.answer, scripted_model.RECENT

    async def answer_and_keep(out, verb, url, headers, raw):
        if raw:
            # `answer` notes the request before it first yields.
            answering = asyncio.create_task(answer(out, verb, url, headers, raw))
            asyncio.get_running_loop().call_soon(lambda: recent[-1].update(body=raw.decode()))
            return await answering
        await answer(out, verb, url, headers, raw)

    scripted_model.answer = answer_and_keep
    asyncio.run(scripted_model.serve(port))


if __name__ == "__main__":
    serve(0)
