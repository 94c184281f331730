import asyncio

from roost import Client, Roost
from support.server import TOKEN


def test_the_client_has_no_call_that_roost_lacks():
    calls = {name for name in vars(Client) if not name.startswith("_")}
    assert calls == {"run", "stream", "cancel", "decide"} and calls <= set(vars(Roost))


async def test_a_submit_whose_answer_is_lost_makes_one_run(serve):
    server, lost = serve({"id": "a"}), []

    async def copy(reader, writer):
        while data := await reader.read(65536):
            writer.write(data)
        writer.close()

    async def relay(reader, writer):
        answers, requests = await asyncio.open_connection("127.0.0.1", server.port)
        sending = asyncio.create_task(copy(reader, requests))
        if lost:
            await copy(answers, writer)
        else:
            lost.append(await answers.readline())
            writer.close()
        await sending

    async with await asyncio.start_server(relay, "127.0.0.1", 0) as proxy:
        url = f"http://127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
        async with Client(url, TOKEN) as client:
            run = await client.run("a", "hi")
    assert b"200" in lost[0] and run.text == "ok"
    assert [each["runId"] for each in server.get("/v1/runs")] == [run.run_id]
