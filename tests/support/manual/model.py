"""The scripted model, for messages that hold no directives because a page gives them."""

import asyncio
import contextlib
import threading
from unittest import mock

from support import scripted_model
from support.scripted_model import texts


@contextlib.contextmanager
def replying(replies, listener):
    """Serves on `listener`, and plays the script of the first key that the prompt holds."""

    def with_scripts(content):
        return [text + script_for(text) for text in texts(content)]

    def script_for(text):
        return next((script for key, script in replies.items() if key in text), "")

    async def serve():
        async with await asyncio.start_server(scripted_model.serve_connection, sock=listener) as it:
            await asyncio.to_thread(stop.wait)
            for task in asyncio.all_tasks() - {asyncio.current_task()}:
                task.cancel()
            it.close()

    stop = threading.Event()
    thread = threading.Thread(target=asyncio.run, args=[serve()])
    with mock.patch.object(scripted_model, "texts", with_scripts):
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            stop.set()
            thread.join()
