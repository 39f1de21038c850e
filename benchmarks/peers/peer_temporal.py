"""Temporal, with the server at $TEMPORAL_ADDRESS. CPU time, memory and syncs are the worker's alone."""

import asyncio
import os
import uuid
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

from common import STEPS_PER_RUN, Case, Message, expect, main, tool_reply
from openai_chat import Chat
from temporal_workflows import Converse, CountUp, MapAndSum
from temporalio import activity
from temporalio.client import Client
from temporalio.worker import Worker

QUEUE = uuid.uuid4().hex


@activity.defn
async def increment(x: int) -> int:
    return x + 1


@activity.defn
async def use_tool(reply: Message) -> Message:
    return tool_reply(reply)


async def execute(client: Client, workflow: Any, *args: object, name: str = "") -> Any:
    return await client.execute_workflow(workflow, args=args, id=name or uuid.uuid4().hex, task_queue=QUEUE)


@asynccontextmanager
async def timed_worker(case: Case, *activities: Callable[..., Any]) -> AsyncIterator[Client]:
    client = await Client.connect(os.environ["TEMPORAL_ADDRESS"])
    workflows = [CountUp, MapAndSum, Converse]
    async with Worker(client, task_queue=QUEUE, workflows=workflows, activities=[increment, *activities]):
        if case.n > 1:
            await execute(client, CountUp.run, 0, 1)  # until the queues are live
        with case.timed():
            yield client


async def chain(case: Case) -> None:
    async with timed_worker(case) as client:
        expect(await execute(client, CountUp.run, 0, case.n), case.n)


async def fanout(case: Case) -> None:
    async with timed_worker(case) as client:
        expect(await execute(client, MapAndSum.run, case.n), sum(range(case.n + 1)))


async def many_runs(case: Case) -> None:
    async with timed_worker(case) as client:
        results = await asyncio.gather(*(execute(client, CountUp.run, x, STEPS_PER_RUN) for x in range(case.n)))
    expect(results, [x + STEPS_PER_RUN for x in range(case.n)])


async def agent(case: Case) -> None:
    chat = Chat(case.model)

    @activity.defn
    async def ask(messages: list[Message]) -> Message:
        return await chat.complete(messages)

    async with timed_worker(case, ask, use_tool) as client:
        expect(await execute(client, Converse.run, case.n, name=QUEUE), case.answer)
    described = await client.get_workflow_handle(QUEUE).describe()
    case.found["journal"] = described.raw_info.history_size_bytes


if __name__ == "__main__":
    main(chain=chain, start=chain, fanout=fanout, many_runs=many_runs, agent=agent)
