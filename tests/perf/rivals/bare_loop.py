"""The least that can make a run's calls: `bare_loop.py URL PROMPTS.json`. It stores nothing."""

import asyncio
import json
import sys
from pathlib import Path

from openai import AsyncOpenAI


async def main(url, prompts):
    slots = asyncio.Semaphore(64)
    async with AsyncOpenAI(base_url=url, api_key="none") as client:

        async def ask(model, prompt):
            async with slots:
                messages = [{"role": "user", "content": prompt}]
                reply = await client.chat.completions.create(model=model, messages=messages)
            return reply.choices[0].message.content

        async def case(prompt):
            await ask("grader", f"Is this right, yes or no? {await ask('writer', prompt)}")

        await asyncio.gather(*map(case, prompts))


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], json.loads(Path(sys.argv[2]).read_text())))
