"""Runs chains of plain Temporal activities, and prints the seconds that each took as JSON.

Arguments: the server's address, the steps of a chain, and the number of chains.
"""

import asyncio
import json
import sys
import time
import uuid
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

QUEUE = "activities"


@activity.defn
async def increment(number: int) -> int:
    return number + 1


@workflow.defn
class Chain:
    @workflow.run
    async def run(self, steps: int) -> int:
        number = 0
        for _ in range(steps):
            number = await workflow.execute_activity(increment, number, start_to_close_timeout=timedelta(minutes=1))
        return number


async def timed(client: Client, steps: int) -> float:
    began = time.monotonic()
    result = await client.execute_workflow(Chain.run, steps, id=uuid.uuid4().hex, task_queue=QUEUE)
    if result != steps:
        raise RuntimeError(f"the chain gave {result}")
    return time.monotonic() - began


async def main(address: str, steps: int, chains: int) -> None:
    client = await Client.connect(address)
    runner = UnsandboxedWorkflowRunner()
    async with Worker(client, task_queue=QUEUE, workflows=[Chain], activities=[increment], workflow_runner=runner):
        await timed(client, 1)
        print(json.dumps([await timed(client, steps) for _ in range(chains)]))


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3])))
